//! Which row of a sheet is its header.

use std::cmp::Reverse;

use d3pack_base::{Error, Result};

use crate::columns::Columns;
use crate::layout::{ID, MEDIA, STATE, is_spelt, no_such_column};
use crate::questions::Questions;
use crate::row::Row;

/// A title and notes may stand above the header.
pub const MOST_ROWS_ABOVE: usize = 50;

/// How well a row would do as the header.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    has_state: bool,
    known_headings: usize,
}

/// None if it heads nothing to ask about.
fn fit(row: &Row, questions: &Questions) -> Option<Fit> {
    /// Most cells of a long sheet are ruled out by this.
    const LONGEST_HEADING: usize = 256;
    let layout = &questions.layout;
    let headings: Vec<_> = row.texts().filter(|text| text.len() <= LONGEST_HEADING).collect();
    let has = |name: &&str| headings.iter().any(|heading| is_spelt(heading, name));
    let state = if layout.state.is_empty() { vec![STATE] } else { layout.state_among(&headings) };
    let has_state = state.iter().all(has);
    let media = MEDIA.iter().flat_map(|&(role, _)| layout.headings_for(role).chain([role]));
    if !(has_state || (layout.state.is_empty() && media.into_iter().any(|name| has(&name)))) {
        return None;
    }
    let named = layout.roles.iter().map(|(_, heading)| heading.as_str());
    let usual = MEDIA.map(|(role, _)| role).into_iter().chain([ID]).chain(questions.request.question_ids());
    let known: Vec<_> = state.into_iter().chain(named).chain(usual).collect();
    let is_known = |heading: &&&str| known.iter().any(|name| is_spelt(heading, name));
    let mut found: Vec<_> = headings.iter().filter(is_known).collect();
    found.dedup();
    Some(Fit { has_state, known_headings: found.len() })
}

/// The place of the first row that has the state's headings and most of the others.
pub fn find(rows: &[Row], questions: &Questions) -> Option<(Fit, usize)> {
    let fits = rows.iter().take(MOST_ROWS_ABOVE).enumerate();
    let fits = fits.filter_map(|(place, row)| Some((fit(row, questions)?, place)));
    // Under a row as full as itself, one with no other heading is a case that has a cell `State`.
    fits.min_by_key(|&(fit, place)| (Reverse(fit), place)).filter(|&(fit, place)| {
        let filled = rows[place].filled();
        fit.known_headings > 1 || filled == 1 || rows[..place].iter().all(|above| above.filled() < filled)
    })
}

/// The error for rows that have no header. The first of the fullest was most likely meant as one.
pub fn missing<'a>(rows: impl Iterator<Item = &'a Row>, questions: &Questions) -> Error {
    let likeliest = rows.min_by_key(|row| Reverse(row.filled()));
    let headings: Vec<_> = likeliest.iter().flat_map(|row| row.texts()).collect();
    let state = questions.layout.state_among(&headings);
    let absent = state.iter().find(|name| !headings.iter().any(|heading| is_spelt(heading, name)));
    no_such_column(absent.or(state.first()).unwrap_or(&STATE), &headings)
}

/// Sorting a sheet may sort its header in among the cases.
pub fn refuse_cases_above(above: &[Row], header: &Row, columns: &Columns) -> Result<()> {
    let has_label =
        |row: &Row| (0..row.cells.len()).any(|at| columns.takes_label(at, row.cell(at)) == Some(true));
    let is_case = |row: &&Row| {
        row.cells.len() <= header.cells.len() && !row.cell(columns.subject()).is_empty() && has_label(row)
    };
    above.iter().find(is_case).map_or(Ok(()), |row| {
        Err(Error::input(format!("row {} is a case, but the header is row {}", row.number, header.number))
            .with_hint("move the header above every case"))
    })
}

/// Sheets that were joined end to end repeat their header. In a sheet of one column, that is a text like any other.
pub fn is_repeated(row: &Row, header: &Row, columns: &Columns, questions: &Questions) -> Result<bool> {
    let subject = header.cell(columns.subject());
    if header.cells.len() == 1 || !row.texts().any(|text| text.eq_ignore_ascii_case(subject)) {
        return Ok(false);
    }
    let width = row.cells.len().max(header.cells.len());
    if (0..width).all(|column| row.cell(column).to_lowercase() == header.cell(column).to_lowercase()) {
        return Ok(true);
    }
    if fit(row, questions).is_some_and(|fit| fit.known_headings > 1) {
        let message = format!("row {} is a header with other columns than row {}", row.number, header.number);
        return Err(Error::input(message)
            .with_hint("give every part of the sheet the same columns in the same order"));
    }
    Ok(false)
}
