//! A CSV or TSV sheet, as requests.

use std::cmp::Reverse;
use std::path::Path;

use d3pack_base::text::folded;
use d3pack_base::{Error, Result};
use d3pack_runtime::{KeyRules, Request};

use crate::alignment::Alignment;
use crate::columns::{Columns, ID, MEDIA, STATE};
use crate::csv::{self, Row};
use crate::item::{Item, Position};
use crate::unused;

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// A title and notes may stand above the header.
const MOST_ROWS_ABOVE: usize = 50;

/// The rows of `text`, which is the file at `path`, each with the questions of `shared`.
pub fn requests(text: &str, path: &Path, shared: &Request) -> Result<Vec<Item>> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let (delimiter, header) = find_header(text, shared)?;
    let columns = Columns::of(&header, shared)?;
    let (above, mut rows): (Vec<_>, Vec<_>) = csv::rows(text, delimiter)
        .filter(|row| row.number != header.number)
        .partition(|row| row.number < header.number);
    refuse_cases_above(&above, &header, &columns)?;
    drop_repeated_headers(&mut rows, &header, shared)?;
    let alignment = Alignment::of(&header, &rows, &columns, delimiter);
    let checks: Vec<_> = rows.iter().map(|row| alignment.check(row)).collect();
    let sound: Vec<_> =
        rows.iter().zip(&checks).filter(|(_, check)| check.is_ok()).map(|(row, _)| row).collect();
    let mut warnings = Vec::from_iter(unused::warning(path, "column", &columns.unused(&sound)?));
    refuse_pictures_as_state(&sound, &columns, path)?;
    if !above.is_empty() {
        let subject = unused::subject(path);
        warnings.push(format!("{subject} has unused rows above its header, which is row {}", header.number));
    }
    let mut items = Vec::new();
    for (row, check) in rows.iter().zip(checks) {
        let position = Position::Row(row.number);
        let mut push = |row: &Row, request: Result<Request>| {
            let request = request.map_err(|error| error.at(position));
            let warnings = std::mem::take(&mut warnings);
            items.push(Item { position, id: alignment.id(row).into(), request, warnings });
        };
        match (check, alignment.swallowed(row)) {
            (Ok(()), _) => push(row, columns.request(row)),
            (Err(error), None) => push(row, Err(error)),
            (Err(error), Some(lines)) => lines.iter().for_each(|line| push(line, Err(error.clone()))),
        }
    }
    Ok(items)
}

/// How many of the headings that are read this row has, or None if it lacks `state`.
fn known_headings(row: &Row, shared: &Request) -> Option<usize> {
    let cells: Vec<_> = row.cells.iter().map(|cell| folded(cell)).collect();
    let known = [STATE, ID].into_iter().chain(MEDIA.map(|(heading, _)| heading)).chain(shared.question_ids());
    cells.iter().any(|cell| cell == STATE).then(|| known.filter(|name| cells.contains(&folded(name))).count())
}

/// The row that has `state` and most of the other headings, under whichever delimiter shows that.
fn find_header<'a>(text: &'a str, shared: &Request) -> Result<(Option<char>, Row<'a>)> {
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        let rows = csv::rows(text, Some(delimiter)).take(MOST_ROWS_ABOVE);
        rows.filter_map(move |row| Some((known_headings(&row, shared)?, delimiter, row)))
    });
    let best =
        candidates.min_by_key(|(known, _, row)| (Reverse(*known), row.number, Reverse(row.cells.len())));
    // Under a row as full as itself, one with no other heading is a case that has a cell `State`.
    let is_header = |(known, delimiter, row): &(usize, char, Row)| {
        let mut above = csv::rows(text, Some(*delimiter)).take_while(|own| own.number < row.number);
        let filled = |own: &Row| own.cells.iter().filter(|cell| !cell.is_empty()).count();
        *known > 1 || filled(row) == 1 || above.all(|own| filled(&own) < filled(row))
    };
    let (_, delimiter, header) = best.filter(is_header).ok_or_else(|| {
        let first =
            csv::without_separator_line(text).trim_start().split(['\n', '\r']).next().unwrap_or_default();
        let start = &first[..first.floor_char_boundary(200)];
        let ids: Vec<_> = shared.question_ids().collect();
        Error::input(format!("it has no `state` column; it starts {start:?}")).with_hint(format!(
            "head the column of texts `state`, and each column of labels with its question: {}",
            ids.join(", ")
        ))
    })?;
    // A sheet of one column shows no delimiter, so a comma in it is text.
    Ok(((header.cells.len() > 1).then_some(delimiter), header))
}

/// Sorting a sheet may sort its header in among the cases.
fn refuse_cases_above(above: &[Row], header: &Row, columns: &Columns) -> Result<()> {
    let has_label =
        |row: &Row| (0..row.cells.len()).any(|at| columns.takes_label(at, row.cell(at)) == Some(true));
    let is_case = |row: &&Row| {
        row.cells.len() == header.cells.len() && !row.cell(columns.state).is_empty() && has_label(row)
    };
    above.iter().find(is_case).map_or(Ok(()), |row| {
        Err(Error::input(format!("row {} is a case, but the header is row {}", row.number, header.number))
            .with_hint("move the header above every case"))
    })
}

/// Sheets that were joined end to end repeat their header. In a sheet of one column, that is a text like any other.
fn drop_repeated_headers(rows: &mut Vec<Row>, header: &Row, shared: &Request) -> Result<()> {
    let headings = |row: &Row| Vec::from_iter(row.cells.iter().map(|cell| cell.to_lowercase()));
    let has_state = |row: &Row| row.cells.iter().any(|cell| cell.eq_ignore_ascii_case(STATE));
    let own = headings(header);
    rows.retain(|row| {
        own.len() == 1 || !(row.cells == header.cells || has_state(row) && headings(row) == own)
    });
    let is_header = |row: &&Row| has_state(row) && known_headings(row, shared).is_some_and(|known| known > 1);
    rows.iter().find(is_header).map_or(Ok(()), |row| {
        Err(Error::input(format!(
            "row {} is a header with other columns than row {}",
            row.number, header.number
        ))
        .with_hint("give every part of the sheet the same columns in the same order"))
    })
}

/// The model would be asked about their names.
fn refuse_pictures_as_state(rows: &[&Row], columns: &Columns, path: &Path) -> Result<()> {
    let states: Vec<_> = rows.iter().map(|row| row.cell(columns.state)).collect();
    let is_file = |state: &&str| path.with_file_name(state).is_file();
    match states.iter().all(is_file).then(|| KeyRules::media_among(&states)).flatten() {
        Some(input) => Err(Error::input(format!("the column `state` holds the paths of {input}, not text"))
            .with_hint("head it `image` or `video`, and add a `state` column, which may be empty")),
        None => Ok(()),
    }
}
