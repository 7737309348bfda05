//! A sheet with its header found, and the request of each row.

use std::collections::BTreeSet;
use std::path::Path;

use bytes::Bytes;
use d3pack_base::{Error, Result};
use d3pack_runtime::KeyRules;
use serde_json::Value;

use crate::columns::Columns;
use crate::item::{Item, Position};
use crate::row::Row;
use crate::{header, unused};

/// All of a user's table, so that it can be written back.
#[derive(Default)]
pub struct Sheet {
    /// A title and notes.
    pub(crate) above: Vec<Row>,
    pub(crate) header: Row,
    pub(crate) rows: Vec<Row>,
    /// For each item, its place among `rows`.
    pub(crate) cases: Vec<usize>,
    /// The numbers of the rows that are one cell, merged across the table.
    pub(crate) banners: BTreeSet<usize>,
    pub(crate) tab: Option<String>,
    /// The file, if it is Parquet, whose columns can then be copied as they are.
    pub(crate) parquet: Option<Bytes>,
}

/// What a row below the header is.
pub enum Line {
    Case(Row),
    /// One that cannot be read, with its id.
    Refused(Row, Value, Error),
    /// A repeated header, a banner or an empty row.
    Other(Row),
}

impl Sheet {
    /// `path` names the file in warnings.
    pub(crate) fn with_cases(
        above: Vec<Row>,
        header: &Row,
        lines: Vec<Line>,
        columns: &Columns,
        path: &Path,
    ) -> Result<(Self, Vec<Item>)> {
        header::refuse_cases_above(&above, header, columns)?;
        let sound = Vec::from_iter(lines.iter().filter_map(|line| match line {
            Line::Case(row) => Some(row),
            _ => None,
        }));
        let mut warnings = Vec::from_iter(unused::warning(path, "column", &columns.unused(&sound)?));
        refuse_pictures_as_state(&sound, columns, path)?;
        if !above.is_empty() {
            let subject = unused::subject(path);
            warnings
                .push(format!("{subject} has unused rows above its header, which is row {}", header.number));
        }
        let mut sheet = Self { above, header: header.clone(), ..Self::default() };
        let mut items = Vec::new();
        for line in lines {
            let (row, case) = match line {
                Line::Case(row) => {
                    let id = columns.id.map(|column| row.cell(column)).filter(|id| !id.is_empty()).into();
                    let request = columns.request(&row);
                    (row, Some((id, request)))
                }
                Line::Refused(row, id, error) => (row, Some((id, Err(error)))),
                Line::Other(row) => (row, None),
            };
            if let Some((id, request)) = case {
                let position = Position::Row(row.number);
                let request = request.map_err(|error| error.at(position));
                items.push(Item { position, id, request, warnings: std::mem::take(&mut warnings) });
                sheet.cases.push(sheet.rows.len());
            }
            sheet.rows.push(row);
        }
        Ok((sheet, items))
    }
}

/// The model would be asked about their names.
fn refuse_pictures_as_state(rows: &[&Row], columns: &Columns, path: &Path) -> Result<()> {
    for &column in columns.state.iter().filter(|&&column| !columns.is_media(column)) {
        let states: Vec<_> = rows.iter().map(|row| row.cell(column)).collect();
        let is_file = |state: &&str| path.with_file_name(state).is_file();
        if let Some(input) = states.iter().all(is_file).then(|| KeyRules::media_among(&states)).flatten() {
            let name = columns.name(column);
            return Err(Error::input(format!("the column `{name}` holds the paths of {input}, not text"))
                .with_hint(
                    "head it `image` or `video`, or give it that role with `--column image=HEADING`",
                ));
        }
    }
    Ok(())
}
