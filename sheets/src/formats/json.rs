//! JSON requests, one at a time or as a sheet with a column for each key.

use std::collections::HashMap;
use std::io::BufRead;
use std::path::Path;

use d3pack_base::{Result, decode};
use d3pack_runtime::{MediaPolicy, RequestItem, RequestReader};

use crate::columns::Columns;
use crate::item::{Item, Position};
use crate::limits::Size;
use crate::questions::Questions;
use crate::row::{Cell, Row};
use crate::sheet::{Line, Sheet};
use crate::unused::UnusedKeys;

/// The column for a line that is no JSON object.
const UNREAD: &str = "unread_line";

/// Each request as soon as it has arrived, and if they are wanted, its keys with their values' JSON.
pub fn items<R: BufRead>(
    input: R,
    path: &Path,
    questions: Option<&Questions>,
    with_fields: bool,
) -> impl Iterator<Item = (Item, Vec<(String, String)>)> + use<R> {
    let shared = questions.map(|own| own.request.clone());
    let reader = RequestReader::new(input, MediaPolicy::default()).for_sheet(shared.as_ref(), with_fields);
    let path = path.to_owned();
    let mut unused = UnusedKeys::default();
    reader.map(move |RequestItem { line, id, request, fields, .. }| {
        let warnings =
            request.iter().flat_map(|own| unused.in_request(&path, own, shared.as_ref())).collect();
        (Item { position: Position::Line(line), id: id.unwrap_or_default(), request, warnings }, fields)
    })
}

/// `bytes` are the file at `path`. Where the user names columns, each object is a row and not a request.
pub fn read(bytes: &[u8], path: &Path, questions: Option<&Questions>) -> Result<(Sheet, Vec<Item>)> {
    let text = decode::whole(bytes)?;
    let written: Vec<_> = text.lines().collect();
    let mut size = Size::default();
    let mut sheet = Sheet { header: Row { number: 1, cells: Vec::new() }, ..Sheet::default() };
    let mut places = HashMap::new();
    let mut found = Vec::new();
    let mut are_objects = Vec::new();
    for (item, fields) in items(bytes, path, questions, true) {
        let mut row = Row { number: found.len() + 2, cells: Vec::new() };
        are_objects.push(!fields.is_empty());
        let line = written.get(item.position.number() - 1).filter(|_| fields.is_empty());
        let cells = fields.into_iter().map(|(key, json)| (key, Cell::of_json(&json)));
        for (key, cell) in cells.chain(line.map(|&line| (UNREAD.into(), Cell::text(line)))) {
            let column = *places.entry(key).or_insert_with_key(|key| {
                sheet.header.cells.push(Cell::text(key.as_str()));
                sheet.header.cells.len() - 1
            });
            row.set(column, cell);
        }
        size.add_row(&row)?;
        sheet.cases.push(found.len());
        sheet.rows.push(row);
        found.push(item);
    }
    let Some(questions) = questions.filter(|own| own.layout.names_columns() && !found.is_empty()) else {
        return Ok((sheet, found));
    };
    let line = |((row, item), is_object): ((Row, &Item), bool)| match &item.request {
        Err(error) if !is_object => Line::Refused(row, item.id.clone(), error.clone()),
        _ => Line::Case(row),
    };
    let lines = sheet.rows.into_iter().zip(&found).zip(are_objects).map(line).collect();
    Sheet::with_cases(Vec::new(), &sheet.header, lines, &Columns::of(&sheet.header, questions)?, path)
}
