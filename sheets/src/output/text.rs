//! A sheet as CSV, TSV or JSON Lines.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use d3pack_base::text;
use serde_json::Value;

use super::headings::ends_answers;
use crate::row::{Cell, Row};
use crate::sheet::Sheet;

/// Returns a warning if any cell had to be changed.
pub fn delimited(sheet: &Sheet, delimiter: u8, file: &mut File) -> io::Result<Option<String>> {
    // Without this mark Excel takes the file for another encoding.
    if sheet.placed_rows().any(|(_, row)| row.cells.iter().any(|cell| !cell.text.is_ascii())) {
        file.write_all("\u{feff}".as_bytes())?;
    }
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).flexible(true).from_writer(file);
    let width = sheet.header.cells.len();
    let mut guarded = 0;
    for (_, row) in sheet.placed_rows() {
        let cells = row.cells.iter().map(|cell| match could_be_run(&cell.text) {
            true => {
                guarded += 1;
                Cow::Owned(format!("'{}", cell.text).into_bytes())
            }
            false => Cow::Borrowed(cell.text.as_bytes()),
        });
        let padding = std::iter::repeat_n(Cow::Borrowed(&[][..]), width.saturating_sub(row.cells.len()));
        writer.write_record(cells.chain(padding))?;
    }
    writer.flush()?;
    Ok((guarded > 0).then(|| {
        let cells = text::count(guarded, "cell");
        format!(
            "an apostrophe was put before {cells} that a spreadsheet would run; the other formats need none"
        )
    }))
}

/// Takes those apostrophes off again, if the header shows that the file was written here.
pub fn remove_guards<'a>(header: &Row, rows: impl Iterator<Item = &'a mut Row>) {
    let headings = Vec::from_iter(header.texts());
    if !(0..headings.len()).any(|column| ends_answers(&headings, column)) {
        return;
    }
    for cell in rows.flat_map(|row| &mut row.cells) {
        if let Some(text) = cell.text.strip_prefix('\'').filter(|text| could_be_run(text)) {
            cell.text = text.into();
        }
    }
}

/// Whether a spreadsheet would take it for a formula.
fn could_be_run(text: &str) -> bool {
    let text = text.trim();
    text.len() > 1 && text.starts_with(['=', '+', '-', '@']) && !text.parse::<f64>().is_ok_and(f64::is_finite)
}

pub fn json_lines(sheet: &Sheet, names: &[String], file: &mut File) -> io::Result<()> {
    let keys = Vec::from_iter(names.iter().map(|name| Value::from(name.as_str()).to_string()));
    let mut writer = BufWriter::new(file);
    for row in &sheet.rows {
        let values = row.cells.iter().map(Cell::to_json).chain(std::iter::repeat_with(|| "null".into()));
        let members = keys.iter().zip(values).map(|(key, value)| format!("{key}:{value}"));
        writeln!(writer, "{{{}}}", text::join(members, ","))?;
    }
    writer.flush()
}
