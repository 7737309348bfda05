//! A folder of pictures, as a sheet of one column.

use std::path::Path;

use d3pack_base::{IoContext, Result};
use d3pack_runtime::KeyRules;
use walkdir::WalkDir;

use crate::columns::Columns;
use crate::item::Item;
use crate::limits::Size;
use crate::questions::Questions;
use crate::row::{Cell, Row};
use crate::sheet::{Line, Sheet};
use crate::unused;

/// The paths of the files in and below `folder` that are not hidden, in order, each with a zero after it.
pub fn listing(folder: &Path) -> Result<Vec<u8>> {
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    let mut size = Size::default();
    let mut listing = Vec::new();
    for entry in walk.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let entry = entry.map_err(std::io::Error::from).reading(folder)?;
        if !entry.file_type().is_dir() {
            size.add(1, 1, 0).map_err(|error| error.at(unused::subject(folder)))?;
            let path = entry.path().strip_prefix(folder).unwrap_or(entry.path());
            listing.extend(path.as_os_str().as_encoded_bytes().iter().chain(&[0]));
        }
    }
    Ok(listing)
}

pub fn read(listing: &[u8], folder: &Path, questions: &Questions) -> Result<(Sheet, Vec<Item>)> {
    let listing = String::from_utf8_lossy(listing);
    // The slash keeps a name of several words from being taken for a sentence.
    let is_picture = |name: &&str| KeyRules::media_among(&[&format!("./{name}")]) == Some("images");
    let (pictures, others): (Vec<_>, Vec<_>) = listing.split_terminator('\0').partition(is_picture);
    let header = Row { number: 1, cells: vec![Cell::text("image")] };
    let line = |(number, name): (usize, &str)| Line::Case(Row { number, cells: vec![Cell::text(name)] });
    let mut columns = Columns::of(&header, questions)?;
    columns.id = Some(0);
    let lines = (2..).zip(pictures).map(line).collect();
    let (sheet, mut items) = Sheet::with_cases(Vec::new(), &header, lines, &columns, folder)?;
    items
        .iter_mut()
        .take(1)
        .for_each(|first| first.warnings.extend(unused::warning(folder, "file", &others)));
    Ok((sheet, items))
}
