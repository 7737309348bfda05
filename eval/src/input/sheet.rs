//! A CSV or TSV sheet, as requests.

use csv::{ReaderBuilder, StringRecord};
use d3pack_base::{Error, Result, text};
use d3pack_runtime::Request;
use serde_json::{Map, json};

use super::{Item, Questions};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// A title and notes may stand above the header.
const MOST_ROWS_ABOVE: usize = 50;
const STATE: &str = "state";
/// Each heading, and the request's key for it. A cell of media holds one path.
const OTHER_COLUMNS: [(&str, &str); 5] =
    [("id", "id"), ("image", "images"), ("images", "images"), ("video", "videos"), ("videos", "videos")];
const QUOTING_HINT: &str = "put double quotes around a cell that holds the delimiter, a quote or a line break, and double each quote in it";

/// A row that is not empty.
struct Row {
    line: usize,
    cells: StringRecord,
    is_misquoted: bool,
}

/// Where each part of a case is.
struct Columns<'a> {
    header: &'a Row,
    state: usize,
    /// A request's key, and its column.
    others: Vec<(&'static str, usize)>,
    labels: Vec<(&'a str, usize)>,
}

pub fn requests(text: &str, questions: &Questions) -> Result<Vec<Item>> {
    let ids = questions.ids();
    let (delimiter, header) = find_header(text, &ids)?;
    let columns = Columns::of(&header, &ids)?;
    // Sheets that were joined end to end repeat their header.
    let below = rows(text, delimiter).filter(|row| row.line > header.line && row.cells != header.cells);
    let item = |row: Row| Item {
        line: row.line,
        request: columns.request(&row, questions).map_err(|error| error.at(format!("line {}", row.line))),
    };
    Ok(below.map(item).collect())
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let row = |cells: StringRecord| {
        let start = cells.position().expect("a record that was read has a position");
        let written = &text[start.byte() as usize..];
        let own = written.trim_start_matches('\n');
        Row {
            line: start.line() as usize + written.len() - own.len(),
            is_misquoted: is_misquoted(own, &cells),
            cells,
        }
    };
    let records = reader.into_records().map(|cells| cells.expect("text in memory can be read"));
    records.filter(|cells| cells.iter().any(|cell| !cell.trim().is_empty())).map(row)
}

/// The reader takes anything, so a quote that never closes would silently swallow the rows after it.
fn is_misquoted(mut written: &str, cells: &StringRecord) -> bool {
    cells.iter().any(|cell| {
        let expected =
            if written.starts_with('"') { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell.into() };
        let rest = written.strip_prefix(&expected);
        written = rest.and_then(|rest| rest.get(1..)).unwrap_or_default();
        rest.is_none()
    })
}

fn is_named(cell: &str, name: &str) -> bool {
    cell.trim().to_lowercase() == name.to_lowercase()
}

/// The row that names `state` and most of the questions, under whichever delimiter shows that.
fn find_header(text: &str, ids: &[&str]) -> Result<(u8, Row)> {
    let has = |row: &Row, name: &str| row.cells.iter().any(|cell| is_named(cell, name));
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        rows(text, delimiter)
            .take(MOST_ROWS_ABOVE)
            .filter(|row| has(row, STATE))
            .map(move |row| (delimiter, row))
    });
    let best = candidates.min_by_key(|(_, row)| (ids.iter().filter(|id| !has(row, id)).count(), row.line));
    best.ok_or_else(|| {
        let first: String = text.trim_start().lines().next().unwrap_or_default().chars().take(80).collect();
        Error::input(format!("it has no `state` column; it starts {first:?}")).with_hint(format!(
            "head the column of texts `state`, and each column of labels with its question: {}",
            ids.join(", ")
        ))
    })
}

impl<'a> Columns<'a> {
    fn of(header: &'a Row, ids: &[&'a str]) -> Result<Self> {
        let find = |name: &str| {
            // Another question's own column is not this one's in other letters.
            let is_it =
                |cell: &str| cell.trim() == name || (is_named(cell, name) && !ids.contains(&cell.trim()));
            let mut found =
                header.cells.iter().enumerate().filter(|(_, cell)| is_it(cell)).map(|(column, _)| column);
            match (found.next(), found.next()) {
                (only, None) => Ok(only),
                _ => Err(Error::input(format!("two columns are headed `{name}`"))
                    .with_hint("rename or remove one")),
            }
        };
        let is_question = |name: &str| ids.iter().any(|id| is_named(id, name));
        let state = find(STATE)?.filter(|_| !is_question(STATE)).ok_or_else(|| {
            Error::input("a question is called `state`, as the column of texts is")
                .with_hint("rename that question")
        })?;
        let (mut others, mut labels) = (Vec::new(), Vec::new());
        for (heading, key) in OTHER_COLUMNS.into_iter().filter(|(heading, _)| !is_question(heading)) {
            others.extend(find(heading)?.map(|column| (key, column)));
        }
        for &id in ids {
            labels.extend(find(id)?.map(|column| (id, column)));
        }
        Ok(Self { header, state, others, labels })
    }

    fn request(&self, row: &Row, questions: &Questions) -> Result<Request> {
        let (found, expected) = (row.cells.len(), self.header.cells.len());
        if row.is_misquoted {
            return Err(Error::input("a cell's quote never closes, or has more text after it")
                .with_hint(QUOTING_HINT));
        }
        let used =
            self.others.iter().chain(&self.labels).map(|(_, column)| *column).fold(self.state, usize::max);
        if found <= used || row.cells.iter().skip(expected).any(|cell| !cell.trim().is_empty()) {
            let hint = if found > expected {
                QUOTING_HINT
            } else {
                "complete the row, or remove it if it is no case"
            };
            return Err(Error::input(format!(
                "the row has {}, and the header {expected}",
                text::count(found, "cell")
            ))
            .with_hint(hint));
        }
        let cell = |column: usize| row.cells[column].trim();
        let gold = Map::from_iter(self.labels.iter().map(|&(id, column)| (id.into(), cell(column).into())));
        let mut case = json!({"state": cell(self.state), "gold": gold});
        for &(key, column) in self.others.iter().filter(|(_, column)| !cell(*column).is_empty()) {
            case[key] = if key == "id" { json!(cell(column)) } else { json!([cell(column)]) };
        }
        if cell(self.state).is_empty() && case["images"].is_null() && case["videos"].is_null() {
            return Err(Error::input("its `state` is empty").with_hint("fill it in, or remove the row"));
        }
        Request::parse(&format!(r#"{{"questions": {}, {}"#, questions.json, &case.to_string()[1..]))
    }
}
