//! A sheet as an xlsx workbook. Nothing is ever written as a formula.

use std::fs::File;

use chrono::{NaiveDate, TimeDelta};
use d3pack_base::{Error, Result};
use rust_xlsxwriter::{Format, Workbook, XlsxError};

use crate::limits::MAX_ROWS;
use crate::row::{Cell, Kind, parse_moment, parse_span};
use crate::sheet::Sheet;

const MAX_COLUMNS: usize = 16_384;
const MAX_CHARACTERS: usize = 32_767;

pub fn require_fit(sheet: &Sheet, columns: usize) -> Result<()> {
    let is_long = |cell: &Cell| cell.text.encode_utf16().nth(MAX_CHARACTERS).is_some();
    let long = sheet.placed_rows().find(|(_, row)| row.cells.iter().any(is_long));
    let problem = match long {
        Some((_, row)) => format!("{MAX_CHARACTERS} characters in a cell, and row {} has more", row.number),
        None if columns > MAX_COLUMNS => format!("{MAX_COLUMNS} columns"),
        None if sheet.placed_rows().any(|(place, _)| place as u64 >= MAX_ROWS) => format!("{MAX_ROWS} rows"),
        None => return Ok(()),
    };
    Err(Error::input(format!("an xlsx workbook holds at most {problem}"))
        .with_hint("end the name of `--out` in .parquet, .csv or .jsonl"))
}

/// The first `own_width` columns are the user's.
pub fn write(sheet: &Sheet, own_width: usize, file: &mut File) -> Result<(), XlsxError> {
    let mut workbook = Workbook::new();
    let tab = workbook.add_worksheet_with_constant_memory()?;
    // Not every name of an ods tab is allowed here.
    sheet.tab.iter().for_each(|name| _ = tab.set_name(name));
    let bold = Format::new().set_bold();
    for (column, heading) in sheet.header.texts().enumerate() {
        let texts = sheet.rows.iter().take(100).map(|row| row.cell(column)).chain([heading]);
        let longest = texts.map(|text| text.chars().count()).max().unwrap_or_default();
        tab.set_column_width(column as u16, longest.clamp(8, 60) as f64 + 2.0)?;
    }
    for (place, row) in sheet.placed_rows() {
        let is_header = std::ptr::eq(row, &sheet.header);
        let place = place as u32;
        if is_header {
            tab.set_freeze_panes(place + 1, 0)?;
        }
        for (column, cell) in (0..).zip(&row.cells).filter(|(_, cell)| !cell.text.is_empty()) {
            // Only an answer or an error can be longer.
            let text = &cell.text
                [..cell.text.char_indices().nth(MAX_CHARACTERS).map_or(cell.text.len(), |(end, _)| end)];
            match (cell.kind, cell.exact_number(), days(cell)) {
                // Unmerged, it would be read as a case.
                _ if sheet.banners.contains(&row.number) && !cell.is_empty() => {
                    tab.merge_range(place, column, place, own_width as u16 - 1, text, &bold)
                }
                (Kind::Number, Some(number), _) => tab.write_number(place, column, number),
                (Kind::Boolean, ..) => tab.write_boolean(place, column, text == "true"),
                (_, _, Some((days, format))) => {
                    tab.write_number_with_format(place, column, days, &Format::new().set_num_format(format))
                }
                _ if is_header => tab.write_string_with_format(place, column, text, &bold),
                _ => tab.write_string(place, column, text),
            }?;
        }
    }
    workbook.save_to_writer(file)
}

/// A time as a spreadsheet counts it, and the format that shows it. One that it cannot count stays text.
fn days(cell: &Cell) -> Option<(f64, &'static str)> {
    /// Spreadsheets disagree about the days before 1 March 1900.
    const FIRST_DAY: f64 = 61.0;
    let text = Some(&*cell.text).filter(|_| cell.kind == Kind::Time)?;
    let in_days = |span: TimeDelta| span.as_seconds_f64() / 86_400.0;
    if let Some(span) = parse_span(text) {
        return Some((in_days(span), if text.contains('P') { "[h]:mm:ss" } else { "hh:mm:ss" }));
    }
    let days = in_days(parse_moment(text)? - NaiveDate::from_ymd_opt(1899, 12, 30)?.and_hms_opt(0, 0, 0)?);
    (days >= FIRST_DAY)
        .then_some((days, if text.contains('T') { "yyyy-mm-dd hh:mm:ss" } else { "yyyy-mm-dd" }))
}
