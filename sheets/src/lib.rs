//! The requests in a file of the user's: JSON, or a sheet.

mod alignment;
mod columns;
mod csv;
mod item;
mod questions;
mod sheet;
pub mod spelling;
mod unused;

use std::io::{BufRead, Read};
use std::path::Path;

use d3pack_base::{Error, IoContext, Result, decode, text};
use d3pack_runtime::limits::MAX_REQUEST_BYTES;
use d3pack_runtime::{MediaPolicy, RequestItem, RequestReader};

pub use self::item::{Item, Position};
pub use self::questions::Questions;
use self::unused::UnusedKeys;

/// The requests in `input`, which is the file at `path`. Those in JSON come as soon as they have arrived.
///
/// A sheet's labels become each request's `gold`, as text.
pub fn read<'a>(
    mut input: impl BufRead + 'a,
    path: &Path,
    questions: Option<&Questions>,
) -> Result<Box<dyn Iterator<Item = Item> + 'a>> {
    let policy = MediaPolicy::Files(path.parent().unwrap_or(Path::new("")).into());
    let in_file = |error: Error| error.at(format!("`{}`", path.display()));
    let start = input.fill_buf().reading(path)?;
    refuse_binary(start).map_err(in_file)?;
    // Past any byte-order mark, and the zeros of UTF-16.
    let is_json = start.iter().find(|byte| byte.is_ascii_graphic()).is_none_or(|first| b"{[".contains(first));
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_called = |names: &[&str]| names.iter().any(|name| extension == *name);
    let items: Box<dyn Iterator<Item = Item>> = match questions {
        Some(questions) if is_called(&["csv", "tsv"]) || !(is_json || is_called(&["json", "jsonl"])) => {
            let mut bytes = Vec::new();
            input.take(MAX_REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes).reading(path)?;
            if bytes.len() > MAX_REQUEST_BYTES {
                let limit = text::size(MAX_REQUEST_BYTES as u64);
                let error = Error::input(format!("it is over the limit of {limit}"));
                return Err(in_file(error).with_hint("split it, or use JSON Lines"));
            }
            let rows =
                decode::whole(&bytes).and_then(|text| sheet::requests(&text, path, &questions.request));
            let placed = move |item: Item| Item {
                request: item.request.map(|own| own.with_media_policy(policy.clone())),
                ..item
            };
            Box::new(rows.map_err(in_file)?.into_iter().map(placed))
        }
        None if !is_json && is_called(&["csv", "tsv"]) => {
            return Err(in_file(Error::input("it is a sheet, which does not say what its questions are"))
                .with_hint("give them with `--questions FILE`"));
        }
        _ => {
            let shared = questions.map(|own| own.request.clone());
            let reader = RequestReader::new(input, policy).with_questions_of(shared.as_ref());
            let path = path.to_owned();
            let mut unused = UnusedKeys::default();
            Box::new(reader.map(move |RequestItem { line, id, request, .. }| Item {
                position: Position::Line(line),
                id: id.unwrap_or_default(),
                warnings:
                    request.iter().flat_map(|own| unused.in_request(&path, own, shared.as_ref())).collect(),
                request,
            }))
        }
    };
    let mut of_questions = questions.and_then(|own| own.warning.clone());
    Ok(Box::new(items.map(move |mut item| {
        item.warnings.extend(of_questions.take());
        item
    })))
}

fn refuse_binary(start: &[u8]) -> Result<()> {
    let (what, hint) = match start {
        [b'P', b'A', b'R', b'1', ..] => (
            "Parquet",
            r#"export it as CSV or JSON Lines, as with pandas: read_parquet(FILE).to_json("cases.jsonl", orient="records", lines=True)"#,
        ),
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => (
            "a workbook (xlsx, xls, Numbers or ods) or a zip",
            "export the sheet as CSV: in Excel, Save As CSV UTF-8; in Numbers, Export To CSV",
        ),
        [0x1F, 0x8B, ..] => ("compressed with gzip", "unpack it first"),
        _ => return Ok(()),
    };
    Err(Error::input(format!("it is {what}, which is not read")).with_hint(hint))
}
