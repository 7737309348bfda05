//! Delimited text as rows of cells.
//!
//! The `csv` crate would not do. It takes a quote after a space as text, and it accepts any misplaced quote, so
//! cells would be cut or merged in silence.

use crate::row::{Cell, Row};

const LINE_BREAKS: [char; 2] = ['\n', '\r'];

/// A row that is not empty, and how it was written.
#[derive(Default, derive_more::Deref)]
pub struct Record<'a> {
    #[deref]
    pub row: Row,
    pub written: &'a str,
    /// A quote never closes or has text after it, and was taken as text.
    pub is_misquoted: bool,
    /// A quoted cell has a doubled quote, which shows that the file's writer knows how to quote.
    pub has_doubled_quote: bool,
    /// A delimiter has a space after it, as a comma in a sentence has.
    pub is_spaced: bool,
}

/// The rows of `text`. With no delimiter, each has one cell.
pub fn records(text: &str, delimiter: Option<char>) -> impl Iterator<Item = Record<'_>> {
    let mut reader = Reader { rest: without_separator_line(text), delimiter, has_open_quote: false };
    let all = (1..).map_while(move |number| reader.row(number));
    all.filter(|record| record.filled() > 0)
}

/// A spreadsheet does not show a first line such as `sep=;`.
fn without_separator_line(text: &str) -> &str {
    let (first, rest) = text.split_at(text.find(LINE_BREAKS).unwrap_or(text.len()));
    let is_it =
        first.trim_start_matches('"').get(..4).is_some_and(|start| start.eq_ignore_ascii_case("sep="));
    if is_it && !first.chars().skip(5).any(char::is_alphanumeric) { after_line_break(rest) } else { text }
}

impl<'a> Record<'a> {
    /// The rows that its lines would be if no cell went on past the end of one.
    pub fn lines(&self, delimiter: Option<char>) -> impl Iterator<Item = Record<'a>> + use<'a> {
        self.written.split(LINE_BREAKS).flat_map(move |line| records(line, delimiter))
    }
}

struct Reader<'a> {
    rest: &'a str,
    delimiter: Option<char>,
    /// A misquoted row left a quote open, so the row that closes it may be the end of the same cell.
    has_open_quote: bool,
}

impl<'a> Reader<'a> {
    fn row(&mut self, number: usize) -> Option<Record<'a>> {
        if self.rest.is_empty() {
            return None;
        }
        // Files joined with `cat` keep their byte-order marks.
        let start = self.rest.trim_start_matches('\u{feff}');
        let mut row = Record { row: Row { number, cells: Vec::new() }, ..Record::default() };
        self.rest = start;
        self.push_cell(&mut row);
        while let Some(rest) = self.delimiter.and_then(|delimiter| self.rest.strip_prefix(delimiter)) {
            row.is_spaced |= rest.starts_with(' ');
            self.rest = rest;
            self.push_cell(&mut row);
        }
        row.written = &start[..start.len() - self.rest.len()];
        self.rest = after_line_break(self.rest);
        if (row.is_misquoted || self.has_open_quote) && row.written.matches('"').count() % 2 == 1 {
            row.is_misquoted = true;
            self.has_open_quote = !self.has_open_quote;
        }
        Some(row)
    }

    fn push_cell(&mut self, row: &mut Record<'a>) {
        if let Some(opened) = self.after_spaces(self.rest).strip_prefix('"') {
            match self.quoted(opened) {
                Some((cell, rest)) if cell.contains('"') => {
                    // Lines that stray quotes have joined may hold a bare `""`, but no other quote.
                    let touches_word = |(at, _): (usize, &str)| {
                        cell[..at].ends_with(char::is_alphanumeric)
                            || cell[at + 2..].starts_with(char::is_alphanumeric)
                    };
                    row.has_doubled_quote |=
                        !cell.contains(LINE_BREAKS) || cell.match_indices("\"\"").any(touches_word);
                    row.row.cells.push(Cell::text(cell.replace("\"\"", "\"")));
                    return self.rest = rest;
                }
                Some((cell, rest)) => {
                    row.row.cells.push(Cell::text(cell));
                    return self.rest = rest;
                }
                None => row.is_misquoted = true,
            }
        }
        let (cell, rest) =
            self.rest.split_at(self.rest.find(|own| self.ends_cell(own)).unwrap_or(self.rest.len()));
        row.row.cells.push(Cell::text(cell));
        self.rest = rest;
    }

    /// What stands before the closing quote, and what follows the cell.
    fn quoted(&self, opened: &'a str) -> Option<(&'a str, &'a str)> {
        let mut end = opened.find('"')?;
        while opened[end + 1..].starts_with('"') {
            end += 2 + opened[end + 2..].find('"')?;
        }
        let rest = self.after_spaces(&opened[end + 1..]);
        rest.chars().next().is_none_or(|next| self.ends_cell(next)).then_some((&opened[..end], rest))
    }

    fn after_spaces(&self, text: &'a str) -> &'a str {
        text.trim_start_matches(|own: char| own.is_whitespace() && !self.ends_cell(own))
    }

    fn ends_cell(&self, character: char) -> bool {
        LINE_BREAKS.contains(&character) || Some(character) == self.delimiter
    }
}

fn after_line_break(text: &str) -> &str {
    text.strip_prefix("\r\n").or(text.strip_prefix(LINE_BREAKS)).unwrap_or(text)
}
