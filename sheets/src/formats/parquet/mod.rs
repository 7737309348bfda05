//! A Parquet file: a sheet, or whole requests with a column for each key.

pub mod arrow;
mod requests;
mod values;

use std::path::Path;

use bytes::Bytes;
use d3pack_base::{Error, Result};
use parquet::basic::Compression;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde::de::IgnoredAny;

use self::arrow::ArrowSchema;
use super::unwinding::{caught, damaged};
use crate::columns::Columns;
use crate::item::Item;
use crate::limits::Size;
use crate::questions::Questions;
use crate::row::{Cell, Kind, Row};
use crate::sheet::{Line, Sheet};

/// `bytes` are the file at `path`.
pub fn read(bytes: Bytes, path: &Path, questions: Option<&Questions>) -> Result<(Sheet, Vec<Item>)> {
    let (header, mut rows) = caught(|| table(bytes.clone()))?;
    let has_questions = header.texts().any(|heading| heading == "questions");
    (0..header.cells.len()).for_each(|column| mark_json(&mut rows, column, has_questions));
    let gold = header.texts().position(|heading| heading == "gold");
    let has_gold = gold.is_some_and(|column| rows.iter().any(|row| row.cells[column].holds_json()));
    let names_columns = questions.is_some_and(|own| own.layout.names_columns());
    let (sheet, items) = if (has_questions || has_gold) && !names_columns {
        requests::read(header, rows, path, questions)
    } else {
        let columns = Columns::of(&header, Questions::of_sheet(questions)?)?;
        let line = |row: Row| if row.filled() > 0 { Line::Case(row) } else { Line::Other(row) };
        Sheet::with_cases(Vec::new(), &header, rows.into_iter().map(line).collect(), &columns, path)?
    };
    Ok((Sheet { parquet: Some(bytes), ..sheet }, items))
}

/// The header and every row, numbered as in a spreadsheet.
fn table(bytes: Bytes) -> Result<(Row, Vec<Row>)> {
    let file = SerializedFileReader::new(bytes).map_err(damaged)?;
    let mut stated = Size::default();
    for group in file.metadata().row_groups() {
        stated.add(group.num_rows() as u64, 0, 0)?;
        for chunk in group.columns() {
            if matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO) {
                return Err(Error::input("it is compressed with Brotli or LZO, which are not read")
                    .with_hint("write it again with Snappy or zstd"));
            }
            stated.add(0, chunk.num_values() as u64, chunk.uncompressed_size() as u64)?;
        }
    }
    let schemas = file.metadata().file_metadata().schema().get_fields();
    let header = Row { number: 1, cells: schemas.iter().map(|schema| Cell::text(schema.name())).collect() };
    let arrow = ArrowSchema::of(file.metadata().file_metadata());
    let cell = |(column, (_, field)): (usize, (&String, &Field))| {
        let span = match (field, &arrow) {
            (&Field::Long(count), Some(arrow)) => arrow.duration(column, count),
            _ => None,
        };
        span.map_or_else(|| values::cell(field, &schemas[column]), Cell::span)
    };
    // A dictionary's strings are stated once, however many rows have them.
    let mut size = Size::default();
    let mut rows = Vec::new();
    for (number, record) in (2..).zip(file.get_row_iter(None).map_err(damaged)?) {
        let record = record.map_err(damaged)?;
        let row = Row { number, cells: record.get_column_iter().enumerate().map(cell).collect() };
        size.add_row(&row)?;
        rows.push(row);
    }
    Ok((header, rows))
}

/// A column of strings that are all JSON objects or arrays holds those. Beside whole requests it may hold strings too.
fn mark_json(rows: &mut [Row], column: usize, has_questions: bool) {
    let starts: &[char] = if has_questions { &['{', '[', '"'] } else { &['{', '['] };
    let is_json = |cell: &Cell| {
        cell.kind == Kind::Text
            && (cell.trimmed().starts_with(starts) || (has_questions && cell.trimmed() == "null"))
            && serde_json::from_str::<IgnoredAny>(&cell.text).is_ok()
    };
    if rows.iter().map(|row| &row.cells[column]).all(|cell| cell.is_empty() || is_json(cell)) {
        let cells = rows.iter_mut().map(|row| &mut row.cells[column]).filter(|cell| !cell.is_empty());
        cells.for_each(|cell| cell.kind = Kind::JsonText);
    }
}
