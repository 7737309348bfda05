//! The standard's asset objects, and where they may stand.

use std::collections::BTreeMap;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use d3pack_base::{Error, Result, text};
use d3pack_runtime::limits::{MAX_IMAGES, MAX_REFERENCE_BYTES};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::body::Parts;
use crate::refusal::Refusal;

/// Each reference, and its image as a data URL.
type Assets = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `data_base64` or `part`")]
struct Asset {
    #[serde(rename = "type")]
    _kind: Option<Kind>,
    /// An image's bytes say what it is.
    #[serde(rename = "format")]
    _format: Option<Format>,
    data_base64: Option<String>,
    part: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Image,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Png,
    Jpg,
    Jpeg,
}

/// Each asset takes its part out of `parts`.
pub fn data_urls(written: Option<BTreeMap<String, &RawValue>>, parts: &mut Parts) -> Result<Assets, Refusal> {
    let written = written.unwrap_or_default();
    if written.len() > MAX_IMAGES {
        let problem = format!("the request has {} assets, over the limit of {MAX_IMAGES}", written.len());
        return Err(Error::input(problem).with_hint("spread them over several requests").into());
    }
    if written.keys().any(|reference| reference.len() > MAX_REFERENCE_BYTES) {
        let problem = format!("a reference in `assets` is over the limit of {MAX_REFERENCE_BYTES} bytes");
        return Err(Error::input(problem).with_hint("name each asset by a short reference").into());
    }
    let url = |(reference, asset): (String, &RawValue)| {
        let invalid = |message: String| Refusal::field(&["assets", &reference], "value_error", message);
        let base64 = match serde_json::from_str(asset.get()).map_err(|cause| invalid(cause.to_string()))? {
            Asset { part: Some(name), .. } => {
                let missing = || invalid(format!("the body has no part {name:?} for it alone"));
                STANDARD.encode(parts.remove(&name).ok_or_else(missing)?)
            }
            Asset { data_base64: Some(data), .. } => data,
            _ => return Err(invalid("it needs `data_base64` or `part`".into())),
        };
        Ok((reference, format!("data:image/png;base64,{base64}").into()))
    };
    written.into_iter().map(url).collect()
}

/// The images whose references start the state, and the JSON of what follows them.
pub type Leading<'a> = (Vec<&'a Value>, String);

/// Every model takes images that only lead the state. Otherwise this gives a reference that stands elsewhere, or
/// nowhere.
pub fn in_front<'a>(
    assets: &'a Assets,
    state: &str,
    questions: &str,
) -> Result<Result<Leading<'a>, &'a str>> {
    if assets.is_empty() {
        return Ok(Ok((Vec::new(), state.into())));
    }
    let items: Vec<&RawValue> = serde_json::from_str(state)
        .or_else(|_| serde_json::from_str(state).map(|one| vec![one]))
        .expect("it is JSON");
    let named = |item: &&RawValue| assets.get_key_value(&serde_json::from_str::<String>(item.get()).ok()?);
    let placed: Vec<_> = items.iter().map_while(named).collect();
    let state = match &items[placed.len()..] {
        [] => "null".into(),
        [only] => only.to_string(),
        several => format!("[{}]", text::join(several, ",")),
    };
    if placed.len() > MAX_IMAGES {
        return Err(Error::input(format!("the state starts with more than {MAX_IMAGES} images"))
            .with_hint("spread them over several requests"));
    }
    let references: Vec<_> = assets.keys().map(String::as_str).collect();
    let unplaced = references.iter().find(|reference| placed.iter().all(|(known, _)| known != *reference));
    let finder = AhoCorasick::new(&references).expect("256 KiB of patterns fit any automaton");
    let rest = [parse(&state)?, parse(questions)?];
    let mentioned =
        || rest.iter().find_map(|value| first_mention(value, &finder)).map(|index| &references[index]);
    Ok(match unplaced.or_else(mentioned) {
        Some(misplaced) => Err(misplaced),
        None => Ok((placed.into_iter().map(|(_, url)| url).collect(), state)),
    })
}

fn parse(text: &str) -> Result<Value> {
    serde_json::from_str(text).map_err(|cause| Error::input(format!("the body cannot be read: {cause}")))
}

fn first_mention(value: &Value, references: &AhoCorasick) -> Option<usize> {
    match value {
        Value::String(text) => references.find(text).map(|found| found.pattern().as_usize()),
        Value::Array(items) => items.iter().find_map(|item| first_mention(item, references)),
        Value::Object(fields) => fields.values().find_map(|field| first_mention(field, references)),
        _ => None,
    }
}
