//! A CSV or TSV sheet.

use std::cmp::Reverse;
use std::path::Path;

use d3pack_base::Result;

use super::alignment::Alignment;
use super::csv::{self, Record};
use crate::columns::Columns;
use crate::header::{self, MOST_ROWS_ABOVE};
use crate::item::Item;
use crate::limits::Size;
use crate::output::remove_guards;
use crate::questions::Questions;
use crate::row::{Kind, Row};
use crate::sheet::{Line, Sheet};

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

/// `text` is the file at `path`.
pub fn read(text: &str, path: &Path, questions: &Questions) -> Result<(Sheet, Vec<Item>)> {
    if text.trim().is_empty() {
        return Ok(Default::default());
    }
    let (delimiter, header) = find_header(text, questions)?;
    let columns = Columns::of(&header, questions)?;
    let mut size = Size::default();
    let mut above = Vec::new();
    let mut records = Vec::new();
    for record in csv::records(text, delimiter).filter(|record| record.number != header.number) {
        size.add_row(&record)?;
        if record.number < header.number {
            above.push(record.row);
        } else if !header::is_repeated(&record, &header, &columns, questions)? {
            records.push(record);
        }
    }
    remove_guards(&header, records.iter_mut().map(|record| &mut record.row));
    let alignment = Alignment::of(&header, &records, &columns, delimiter);
    let mut lines = Vec::new();
    for record in records {
        let Err(error) = alignment.check(&record) else {
            lines.push(Line::Case(record.row));
            continue;
        };
        let number = record.number;
        for part in alignment.swallowed(&record).unwrap_or_else(|| vec![record]) {
            let id = alignment.id(&part).into();
            lines.push(Line::Refused(Row { number, ..part.row }, id, error.clone()));
        }
    }
    let (mut sheet, items) = Sheet::with_cases(above, &header, lines, &columns, path)?;
    mark_numbers(&mut sheet.rows, header.cells.len());
    Ok((sheet, items))
}

/// The header, under whichever delimiter shows it best.
fn find_header<'a>(text: &'a str, questions: &Questions) -> Result<(Option<char>, Record<'a>)> {
    let starts = DELIMITERS.map(|delimiter| {
        let records = csv::records(text, Some(delimiter)).take(MOST_ROWS_ABOVE);
        (delimiter, Vec::from_iter(records.map(|record| record.row)))
    });
    let found = starts.iter().filter_map(|(delimiter, rows)| {
        let (fit, place) = header::find(rows, questions)?;
        Some((Reverse(fit), rows[place].number, Reverse(rows[place].cells.len()), *delimiter, place))
    });
    let best = found.min_by_key(|&(fit, number, width, ..)| (fit, number, width));
    let found = best.and_then(|(.., delimiter, place)| {
        let header = csv::records(text, Some(delimiter)).nth(place)?;
        // A sheet of one column shows no delimiter, so a comma in it is text.
        Some(((header.cells.len() > 1).then_some(delimiter), header))
    });
    // A comma in a sentence makes a row look fuller than the header.
    let firsts =
        || starts.iter().filter_map(|(_, rows)| rows.iter().find(|row| row.filled() > 1).or(rows.first()));
    let earliest =
        || firsts().filter(|row| row.filled() > 1).map(|row| row.number).min().unwrap_or(usize::MAX);
    found.ok_or_else(|| header::missing(firsts().filter(|row| row.number <= earliest()), questions))
}

/// A column is written back as numbers if that changes none of its cells.
fn mark_numbers(rows: &mut [Row], width: usize) {
    for column in 0..width {
        let mut cells = rows.iter().filter_map(|row| row.cells.get(column));
        if cells.all(|cell| cell.text.is_empty() || cell.exact_number().is_some()) {
            let cells = rows.iter_mut().filter_map(|row| row.cells.get_mut(column));
            cells.for_each(|cell| cell.kind = Kind::Number);
        }
    }
}
