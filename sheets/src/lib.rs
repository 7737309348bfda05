//! The requests in a file of the user's, which is JSON or a sheet, and that file written back with their answers.

mod columns;
mod formats;
mod header;
mod item;
mod layout;
pub mod limits;
mod output;
mod questions;
mod row;
mod sheet;
pub mod spelling;
mod unused;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use d3pack_base::{Error, IoContext, Result, decode, text};
use d3pack_runtime::MediaPolicy;

use self::formats::{delimited, folder, json, parquet, workbook};
pub use self::item::{Item, Position};
pub use self::layout::Layout;
use self::limits::MAX_FILE_BYTES;
pub use self::output::{Answered, OutputFormat};
pub use self::questions::Questions;
pub use self::sheet::Sheet;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Delimited,
    Workbook,
    Parquet,
    Folder,
}

/// The content of a file, a pipe or a folder, for [`read`].
pub fn open(path: &Path) -> Result<Box<dyn BufRead + Send>> {
    Ok(match path.is_dir() {
        true => Box::new(Cursor::new(folder::listing(path)?)),
        false => Box::new(BufReader::new(File::open(path).reading(path)?)),
    })
}

/// The requests in `input`, which is what is at `path`. Those in JSON come as soon as they have arrived.
///
/// A sheet's labels become each request's `gold`, as text.
pub fn read<'a>(
    mut input: impl BufRead + 'a,
    path: &Path,
    questions: Option<&Questions>,
) -> Result<Box<dyn Iterator<Item = Item> + 'a>> {
    let is_plain = questions.is_none_or(|own| own.layout == Layout::default());
    if !is_plain || format(&mut input, path, questions)? != Format::Json {
        return Ok(Box::new(read_sheet(input, path, questions)?.1.into_iter()));
    }
    let items = json::items(input, path, questions, false).map(|(item, _)| item);
    Ok(Box::new(items.map(finishing(path, questions))))
}

/// All of `input` at once, and its rows as they were written.
pub fn read_sheet(
    mut input: impl BufRead,
    path: &Path,
    questions: Option<&Questions>,
) -> Result<(Sheet, Vec<Item>)> {
    let format = format(&mut input, path, questions)?;
    let is_too_large = |bytes: u64| format != Format::Folder && bytes > MAX_FILE_BYTES;
    let mut bytes = Vec::new();
    if !path.metadata().is_ok_and(|file| is_too_large(file.len())) {
        input.by_ref().take(MAX_FILE_BYTES).read_to_end(&mut bytes).reading(path)?;
    }
    if !input.fill_buf().reading(path)?.is_empty() {
        let error = Error::input(format!("it is over the limit of {}", text::size(MAX_FILE_BYTES)));
        return Err(in_file(error, path).with_hint("split it; JSON Lines has no limit, except with `--out`"));
    }
    let shared = || Questions::of_sheet(questions);
    let read = || match format {
        _ if format != Format::Workbook && questions.is_some_and(|own| own.layout.tab.is_some()) => {
            Err(Error::input("it is no workbook, and so has no tabs").with_hint("leave out `--sheet`"))
        }
        Format::Json => json::read(&bytes, path, questions),
        Format::Delimited => delimited::read(&decode::whole(&bytes)?, path, shared()?),
        Format::Workbook => workbook::read(&bytes, path, shared()?),
        Format::Parquet => parquet::read(bytes.into(), path, questions),
        Format::Folder => folder::read(&bytes, path, shared()?),
    };
    let (sheet, items) = read().map_err(|error| in_file(error, path))?;
    Ok((sheet, items.into_iter().map(finishing(path, questions)).collect()))
}

/// The error for a file in which nothing was read.
pub fn no_request(path: &Path) -> Error {
    Error::input(format!("there is no request in {}", unused::subject(path))).with_hint(
        "give JSON objects with `state` and `questions`, a sheet with rows below its header, or a folder of pictures",
    )
}

fn in_file(error: Error, path: &Path) -> Error {
    error.at(format!("`{}`", path.display()))
}

/// Tells each request where its media is, and adds the questions' warning to the first.
fn finishing(path: &Path, questions: Option<&Questions>) -> impl FnMut(Item) -> Item + use<> {
    let folder = if path.is_dir() { path } else { path.parent().unwrap_or(Path::new("")) };
    let policy = MediaPolicy::Files(folder.into());
    let mut of_questions = questions.and_then(|own| own.warning.clone());
    move |mut item| {
        item.warnings.extend(of_questions.take());
        Item { request: item.request.map(|own| own.with_media_policy(policy.clone())), ..item }
    }
}

fn format(input: &mut impl BufRead, path: &Path, questions: Option<&Questions>) -> Result<Format> {
    let start = input.fill_buf().reading(path)?;
    // Past any byte-order mark, and the zeros of UTF-16.
    let is_json = start.iter().find(|byte| byte.is_ascii_graphic()).is_none_or(|first| b"{[".contains(first));
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_called = |names: &[&str]| names.iter().any(|name| extension == *name);
    let is_delimited = match questions {
        Some(_) => is_called(&["csv", "tsv"]) || !(is_json || is_called(&["json", "jsonl"])),
        None => is_called(&["csv", "tsv"]) && !is_json,
    };
    Ok(match start {
        _ if path.is_dir() => Format::Folder,
        // A heading may start alike.
        [b'P', b'A', b'R', b'1', next, ..] if next.is_ascii_control() && !next.is_ascii_whitespace() => {
            Format::Parquet
        }
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => Format::Workbook,
        [0x1F, 0x8B, ..] => {
            let error = Error::input("it is compressed with gzip, which is not read");
            return Err(in_file(error, path).with_hint("unpack it first"));
        }
        _ if start.starts_with(b"ARROW1\0") => {
            let error = Error::input("it is a Feather or Arrow file, which is not read");
            return Err(in_file(error, path).with_hint("write it as Parquet"));
        }
        _ if is_delimited => Format::Delimited,
        _ => Format::Json,
    })
}
