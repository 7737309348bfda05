//! Whether a row's cells are the ones that its writer meant, or were cut or merged by a delimiter or a quote.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use d3pack_base::{Error, Result, text};

use super::csv::Record;
use crate::columns::Columns;

const QUOTING_HINT: &str = "put double quotes around a cell that holds the delimiter, a quote or a line break, and double each quote in it";

/// What a whole sheet shows about how it was written.
pub struct Alignment<'a> {
    header: &'a Record<'a>,
    columns: &'a Columns<'a>,
    delimiter: Option<char>,
    /// Whether its writer is seen to quote cells, so that no quote can be stray.
    is_quoted: bool,
    /// The number of cells of a row that ends in empty ones by the writer's habit.
    padded_width: Option<usize>,
    /// That of a row with the right number of cells.
    usual_id: Option<String>,
}

impl<'a> Alignment<'a> {
    pub fn of(header: &'a Record, rows: &[Record], columns: &'a Columns, delimiter: Option<char>) -> Self {
        let mut widths = BTreeMap::new();
        rows.iter().for_each(|row| *widths.entry(row.cells.len()).or_insert(0) += 1);
        let commonest = widths.into_iter().min_by_key(|&(_, count)| Reverse(count));
        // Rows that all have one unquoted comma are as wide as each other too.
        let is_habit = |&(width, count): &(usize, usize)| {
            let is_cut = |row: &Record| row.cells.len() == width && row.is_spaced && !header.is_spaced;
            width <= header.cells.len() || (count > 1 && !rows.iter().any(is_cut))
        };
        let is_sound = |row: &&Record| row.cells.len() == header.cells.len() && !row.is_misquoted;
        Self {
            header,
            columns,
            delimiter,
            is_quoted: header.written.starts_with('"') || rows.iter().any(|row| row.has_doubled_quote),
            padded_width: commonest.filter(is_habit).map(|(width, _)| width),
            usual_id: columns.id.zip(rows.iter().find(is_sound)).map(|(column, row)| row.cell(column).into()),
        }
    }

    pub fn check(&self, row: &Record) -> Result<()> {
        // Most writers of tab-separated text quote nothing.
        let may_be_text = self.delimiter == Some('\t') && !self.is_quoted;
        if row.is_misquoted && !may_be_text {
            return Err(Error::input("a cell's quote never closes, or has more text after it")
                .with_hint(QUOTING_HINT));
        }
        if let Some(lines) = self.swallowed(row) {
            let message =
                format!("a quote joins {} lines into one cell, but each also reads as a row", lines.len());
            return Err(Error::input(message)
                .with_hint(format!("{QUOTING_HINT}; if they are one cell, use JSON Lines")));
        }
        self.check_width(row)?;
        match self.is_shifted(row) {
            true => Err(Error::input("a delimiter in its text seems to have moved its cells to the right")
                .with_hint(QUOTING_HINT)),
            false => Ok(()),
        }
    }

    /// A row that leaves out its last cell has the right width if a comma in its text cuts another in two.
    fn is_shifted(&self, row: &Record) -> bool {
        let takes = |column: usize, from: usize| self.columns.takes_label(column, row.cell(from));
        let is_displaced = |column: usize| {
            !row.cell(column).is_empty()
                && takes(column, column) == Some(false)
                && takes(column, column + 1) == Some(true)
        };
        let is_wider = self.padded_width.is_some_and(|usual| usual < self.columns.headed());
        row.is_spaced && !self.header.is_spaced && (is_wider || (0..row.cells.len()).any(is_displaced))
    }

    fn check_width(&self, row: &Record) -> Result<()> {
        let found = row.cells.len();
        let headed = self.columns.headed();
        let refuse = |expected: usize, hint: &str| {
            let cells = text::count(found, "cell");
            Err(Error::input(format!("the row has {cells}, and the header {expected}")).with_hint(hint))
        };
        if found < headed {
            return refuse(
                headed,
                "complete the row, quote a cell that holds a line break, or remove the row",
            );
        }
        let has_extra = row.cells[headed..].iter().any(|cell| !cell.is_empty());
        // An unquoted delimiter would have pushed a label in the last column out of its place.
        let is_anchored = self.columns.takes_label(headed - 1, row.cell(headed - 1)) == Some(true);
        match (has_extra, found <= self.header.cells.len()) {
            (false, _) if found == headed || is_anchored || self.padded_width == Some(found) => Ok(()),
            (true, true) if is_anchored => Ok(()),
            (true, true) => refuse(headed, &format!("give each column a heading, or {QUOTING_HINT}")),
            _ => refuse(headed, QUOTING_HINT),
        }
    }

    /// The rows that two stray quotes, such as one that starts a quotation and an inch mark, may have made into this one.
    pub fn swallowed<'b>(&self, row: &Record<'b>) -> Option<Vec<Record<'b>>> {
        if self.is_quoted || self.delimiter.is_none() || !row.written.contains(['\n', '\r']) {
            return None;
        }
        let is_tsv = self.delimiter == Some('\t');
        // Editors strip the tabs at the end of a line.
        let fewest = if is_tsv { (self.columns.subject() + 1).max(2) } else { row.cells.len() };
        let is_row =
            |line: Record<'b>| (fewest..=row.cells.len()).contains(&line.cells.len()).then_some(line);
        let lines = row.lines(self.delimiter).map(is_row).collect::<Option<Vec<_>>>()?;
        if 2 * lines.iter().filter(|line| line.cells.len() == row.cells.len()).count() <= lines.len() {
            return None;
        }
        let others = (0..row.cells.len()).filter(|&column| column != self.columns.subject());
        let signs: Vec<_> = others.filter_map(|column| self.goes_on_in(column, row, &lines)).collect();
        // Few cells hold a sentence and a tab on each line.
        let sentences = lines.iter().filter(|line| is_sentence(line.cell(self.columns.subject()))).count();
        let by_tabs_alone = signs.is_empty() && is_tsv && 2 * sentences > lines.len();
        (lines.len() > 1 && (signs.contains(&true) || by_tabs_alone)).then_some(lines)
    }

    /// Whether most of the lines have a cell that belongs in this column, or None if the column cannot tell.
    fn goes_on_in(&self, column: usize, row: &Record, lines: &[Record]) -> Option<bool> {
        let own = row.cell(column);
        let is_tsv = self.delimiter == Some('\t');
        let has_form = Some(column) == self.columns.id || own.contains(|own: char| own.is_ascii_digit());
        let belongs = |line: &Record| {
            let cell = Some(line.cell(column)).filter(|cell| !cell.is_empty())?;
            // Ids and dates differ in form too, so between tabs only a sentence is out of place.
            let by_form =
                has_form.then(|| is_alike(cell, own)).filter(|&alike| alike || !is_tsv || is_sentence(cell));
            let belongs = self.columns.takes_label(column, cell).or(by_form)?;
            Some(belongs && (!line.is_spaced || self.header.is_spaced || is_tsv))
        };
        let verdicts: Vec<_> = lines.iter().filter_map(belongs).collect();
        let belonging = verdicts.iter().filter(|&&belongs| belongs).count();
        (verdicts.len() > 1).then_some(2 * belonging > verdicts.len())
    }

    /// A row's id. In one with a wrong number of cells it stands as far from one end as in the header.
    pub fn id<'b>(&self, row: &'b Record) -> Option<&'b str> {
        let column = self.columns.id?;
        let is_in_place = column == 0 || self.check_width(row).is_ok();
        let width = self.padded_width.unwrap_or(self.header.cells.len());
        let from_end = (row.cells.len() + column).checked_sub(width);
        let places =
            if column < self.columns.subject() { [Some(column), from_end] } else { [from_end, Some(column)] };
        let is_id = |cell: &&str| self.usual_id.as_ref().is_none_or(|usual| is_alike(cell, usual));
        let id = match is_in_place {
            true => Some(row.cell(column)),
            false => places.into_iter().flatten().map(|place| row.cell(place)).find(is_id),
        };
        id.filter(|id| !id.is_empty())
    }
}

fn is_sentence(text: &str) -> bool {
    const FEWEST_LETTER_BYTES: usize = 10;
    text.matches(char::is_alphabetic).map(str::len).sum::<usize>() >= FEWEST_LETTER_BYTES
}

/// As `T-9` and `T-10` are, or two hashes.
fn is_alike(first: &str, second: &str) -> bool {
    let form = |text: &str| {
        let class = |own: char| match own {
            _ if own.is_numeric() => '0',
            _ if own.is_alphabetic() => 'a',
            _ => own,
        };
        let mut classes: Vec<_> = text.chars().map(class).collect();
        classes.dedup();
        classes
    };
    let is_code = |text: &str| text.len() >= 6 && !text.contains(' ');
    form(first) == form(second) || (first.len() == second.len() && is_code(first) && is_code(second))
}
