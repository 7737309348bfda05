//! The standard's asset objects, and where they may stand.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use d3pack_base::{Error, Result, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Assets;
use super::body::Parts;
use crate::refusal::Refusal;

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
    let url = |(reference, asset): (String, &RawValue)| {
        let invalid = |message: String| Refusal::field(&["assets", &reference], "value_error", message);
        let base64 = match serde_json::from_str(asset.get()).map_err(|cause| invalid(cause.to_string()))? {
            Asset { part: Some(name), .. } => STANDARD.encode(
                parts
                    .remove(&name)
                    .ok_or_else(|| invalid(format!("the body has no part {name:?} for it alone")))?,
            ),
            Asset { data_base64: Some(data), .. } => data,
            _ => return Err(invalid("it needs `data_base64` or `part`".into())),
        };
        Ok((reference, format!("data:image/png;base64,{base64}").into()))
    };
    written.into_iter().flatten().map(url).collect()
}

/// For a model that takes images only before its state: those whose references start an array, and the JSON of
/// what follows them. An image anywhere else is refused, since the model would not see it.
pub fn in_front<'a>(assets: &'a Assets, state: &str, questions: &str) -> Result<(Vec<&'a Value>, String)> {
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
    let rest: [Value; 2] = [parse(&state)?, parse(questions)?];
    let is_astray = |reference: &&String| {
        placed.iter().all(|(known, _)| known != reference)
            || rest.iter().any(|value| mentions(value, reference))
    };
    match assets.keys().find(is_astray) {
        Some(reference) => Err(Error::input(format!(
            "this model takes images only in front of the state, and {reference:?} is not only there"
        ))
        .with_hint("send the state as an array of the images and then the text")),
        None => Ok((placed.into_iter().map(|(_, url)| url).collect(), state)),
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| Error::input(format!("the body cannot be read: {cause}")))
}

fn mentions(value: &Value, reference: &str) -> bool {
    match value {
        Value::String(text) => text.contains(reference),
        Value::Array(items) => items.iter().any(|item| mentions(item, reference)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, reference)),
        _ => false,
    }
}
