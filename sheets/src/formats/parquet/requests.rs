//! Rows that are whole requests, as data sets on the Hub keep them.

use std::path::Path;

use d3pack_base::{Error, Result};
use d3pack_runtime::Request;
use serde_json::Value;

use crate::columns::media_in;
use crate::item::{Item, Position};
use crate::layout::{ID, MEDIA};
use crate::questions::Questions;
use crate::row::{Cell, Kind, Row};
use crate::sheet::Sheet;
use crate::unused::UnusedKeys;

pub fn read(header: Row, rows: Vec<Row>, path: &Path, questions: Option<&Questions>) -> (Sheet, Vec<Item>) {
    let shared = questions.map(|own| &own.request);
    let id = header.texts().position(|heading| heading == ID);
    let mut unused = UnusedKeys::default();
    let item = |row: &Row| {
        let position = Position::Row(row.number);
        let request = text(&header, row).and_then(|text| Request::parse_with(&text, shared));
        Item {
            position,
            id: id.and_then(|column| row.cells[column].to_json().parse().ok()).unwrap_or_default(),
            warnings: request.iter().flat_map(|own| unused.in_request(path, own, shared)).collect(),
            request: request.map_err(|error| error.at(position)),
        }
    };
    let items = rows.iter().map(item).collect();
    (Sheet { header, cases: (0..rows.len()).collect(), rows, ..Sheet::default() }, items)
}

/// JSON text is passed on as it is written, so that it is read as a line of JSON Lines would be.
fn text(header: &Row, row: &Row) -> Result<String> {
    let member = |(heading, cell): (&str, &Cell)| {
        let media = MEDIA.iter().find(|(own, _)| *own == heading);
        let (key, json) = match (media, cell.kind) {
            (Some(&(_, key)), _) => (key, Value::from(media_in(cell.input()?, key)).to_string()),
            (_, Kind::Json) if heading == "questions" => {
                (heading, without_absent(cell.input()?)?.to_string())
            }
            (_, Kind::JsonText) => (heading, cell.text.to_string()),
            (_, Kind::Text) if matches!(heading, "questions" | "gold") => (heading, cell.text.to_string()),
            _ => (heading, cell.to_json()),
        };
        Ok(format!("{}: {json}", Value::from(key)))
    };
    let filled = header.texts().zip(&row.cells).filter(|(_, cell)| !cell.is_empty());
    Ok(format!("{{{}}}", filled.map(member).collect::<Result<Vec<_>>>()?.join(", ")))
}

/// A column of records has every row's keys in each row, with null for those that the row lacks.
fn without_absent(mut questions: Value) -> Result<Value> {
    let Some(all) = questions.as_object_mut() else { return Ok(questions) };
    all.retain(|_, question| !question.is_null());
    for (id, question) in all.iter_mut().filter_map(|(id, question)| Some((id, question.as_object_mut()?))) {
        question.retain(|_, value| !value.is_null());
        let options = question.get("criteria").and_then(Value::as_object);
        if question.get("type").is_some_and(|kind| kind == "choice")
            && let Some((key, _)) = options.into_iter().flatten().find(|(_, text)| text.is_null())
        {
            return Err(Error::input(format!(
                "the option {key:?} of {id:?} is null, so it may have no description or be another row's"
            ))
            .with_hint("store `questions` as JSON text"));
        }
    }
    Ok(questions)
}
