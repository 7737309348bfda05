//! The file of `--questions`.

use std::collections::HashMap;
use std::path::Path;

use d3pack_base::{Error, IoContext, Result, decode};
use d3pack_runtime::Request;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::layout::Layout;
use crate::unused;

const HINT: &str = r#"write it as {"urgent": {"type": "noul", "instructions": "Is it urgent?"}}"#;

/// The questions of every case that has none of its own, and where a sheet has the rest of a case.
pub struct Questions {
    /// As they were written, with every line ending as `\n`.
    json: String,
    pub(crate) layout: Layout,
    pub(crate) request: Request,
    /// Of the file's unused keys.
    pub(crate) warning: Option<String>,
}

impl Questions {
    /// From a file that holds what a request's `questions` would, or a request with no state or media.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).reading(path)?;
        Self::parse(&bytes, path).map_err(|error| error.at(format!("`{}`", path.display())).or_hint(HINT))
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let not_json = |cause| Error::input(format!("it is not JSON: {cause}"));
        let text = decode::whole(bytes)?.lines().collect::<Vec<_>>().join("\n").replace('\r', "\n");
        let value: Value = serde_json::from_str(&text).map_err(not_json)?;
        if value.as_object().is_none_or(|fields| fields.is_empty()) {
            return Err(Error::input("it is not an object of one or more questions by id"));
        }
        let is_whole_request = value["questions"].is_object() && !value["questions"]["type"].is_string();
        let (request, json) = if is_whole_request {
            let fields: HashMap<String, &RawValue> = serde_json::from_str(&text).map_err(not_json)?;
            (Request::parse_shared(&text)?, fields["questions"].to_string())
        } else {
            (Request::parse_shared(&format!(r#"{{"questions": {text}}}"#))?, text)
        };
        // A box is valid only beside each case's own media.
        let is_own_fault = |(id, _): &(&str, _)| !request.locates(id);
        if let Some((id, error)) = request.invalid_questions().find(is_own_fault) {
            return Err(Error::input(format!("the question {id:?} is invalid: {error}")));
        }
        let warning = unused::warning(path, "key", &Vec::from_iter(request.unknown_keys()));
        Ok(Self { json, layout: Layout::default(), request, warning })
    }

    pub fn laid_out(self, layout: Layout) -> Result<Self> {
        layout.check_roles(&self.ids())?;
        Ok(Self { layout, ..self })
    }

    /// All that decides how a file is read with them. A report has its hash.
    pub fn description(&self) -> String {
        let layout = (self.layout != Layout::default()).then(|| serde_json::json!(self.layout).to_string());
        format!("{}{}", self.json, layout.unwrap_or_default())
    }

    pub(crate) fn of_sheet(given: Option<&Self>) -> Result<&Self> {
        given.ok_or_else(|| {
            Error::input("it is a sheet, which does not say what its questions are")
                .with_hint("give them with `--questions FILE`")
        })
    }

    pub fn ids(&self) -> Vec<&str> {
        self.request.question_ids().collect()
    }
}
