//! The requests in a file of the user's: JSON, or a sheet.

mod sheet;

use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::path::Path;

use d3pack_base::lines::Lines;
use d3pack_base::{Error, IoContext, Result, text};
use d3pack_runtime::limits::MAX_REQUEST_BYTES;
use d3pack_runtime::{MediaPolicy, Request, RequestReader};
use serde_json::Value;
use serde_json::value::RawValue;

const QUESTIONS_HINT: &str = r#"write it as {"urgent": {"type": "noul", "instructions": "Is it urgent?"}}"#;

/// The questions of every case that has none of its own.
pub struct Questions {
    /// As they were written, since the prompt shows their numbers so.
    pub(crate) json: String,
    request: Request,
}

impl Questions {
    /// From a file that holds what a request's `questions` would, or a whole request.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).reading(path)?;
        Self::parse(&bytes).map_err(|error| error.at(format!("`{}`", path.display())).or_hint(QUESTIONS_HINT))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let not_json = |cause| Error::input(format!("it is not JSON: {cause}"));
        let mut json = decode(bytes)?;
        let value: Value = serde_json::from_str(&json).map_err(not_json)?;
        if value["questions"].is_object() && !value["questions"]["type"].is_string() {
            let fields: HashMap<String, &RawValue> = serde_json::from_str(&json).map_err(not_json)?;
            json = fields["questions"].to_string();
        }
        let request = Request::parse(&format!(r#"{{"questions": {json}}}"#))
            .map_err(|error| error.with_hint(QUESTIONS_HINT))?;
        // A box is valid only beside each case's own media.
        let is_own_fault = |(id, _): &(&str, _)| !request.locates(id);
        if let Some((id, error)) = request.invalid_questions().find(is_own_fault) {
            return Err(Error::input(format!("the question {id:?} is invalid: {error}")));
        }
        Ok(Self { json, request })
    }

    pub(crate) fn ids(&self) -> Vec<&str> {
        self.request.question_ids().collect()
    }
}

/// One request of a file, or why it cannot be read.
pub struct Item {
    /// The line that it starts on.
    pub line: usize,
    pub request: Result<Request>,
}

/// The requests in `input`, which is the file at `path`. Those in JSON come as soon as they have arrived.
///
/// A sheet's `id` and labels become each request's `id` and `gold`, as text.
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
    match questions {
        Some(questions) if is_called(&["csv", "tsv"]) || !(is_json || is_called(&["json", "jsonl"])) => {
            let mut bytes = Vec::new();
            input.take(MAX_REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes).reading(path)?;
            let rows = decode(&bytes).and_then(|text| sheet::requests(&text, questions)).map_err(in_file)?;
            let placed = move |Item { line, request }| Item {
                line,
                request: request.map(|own| own.with_media_policy(policy.clone())),
            };
            Ok(Box::new(rows.into_iter().map(placed)))
        }
        None if !is_json && is_called(&["csv", "tsv"]) => {
            Err(in_file(Error::input("it is a sheet, which does not say what its questions are"))
                .with_hint("give them with `--questions FILE`"))
        }
        _ => {
            let reader =
                RequestReader::new(input, policy).with_questions_of(questions.map(|own| &own.request));
            Ok(Box::new(reader.map(|item| Item { line: item.line, request: item.request })))
        }
    }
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

/// A whole file's text, with every line ending as `\n`.
fn decode(bytes: &[u8]) -> Result<String> {
    let too_large = || {
        Error::input(format!("it is over the limit of {}", text::size(MAX_REQUEST_BYTES as u64)))
            .with_hint("split it, or use JSON Lines")
    };
    if bytes.len() > MAX_REQUEST_BYTES {
        return Err(too_large());
    }
    let lines: Result<Vec<_>> =
        Lines::new(bytes, MAX_REQUEST_BYTES, too_large).map(|line| line.text).collect();
    Ok(lines?.join("\n").replace('\r', "\n"))
}
