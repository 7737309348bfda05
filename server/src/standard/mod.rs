//! A request of the published standard, `systemone/0.2`, as one of the model's own.

mod assets;
mod body;
mod encoding;

use std::collections::BTreeMap;

use axum::http::HeaderMap;
use d3pack_base::Error;
use d3pack_runtime::Request;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;

use crate::refusal::Refusal;
use crate::values;

const FIELDS: [&str; 4] = ["model", "state", "questions", "assets"];
/// The official client sends images without it, so it is never required.
const IMAGES_HEADER: &str = "TypeSafe-Danger-Zone-Images";
const LONG_CONTEXT_HEADER: &str = "TypeSafe-Danger-Zone-Long-Context";

/// `limit` is for the decompressed body.
pub fn parse(
    headers: &HeaderMap,
    body: Vec<u8>,
    limit: usize,
    shares_state: bool,
) -> Result<Request, Refusal> {
    let [images, long_context] = [IMAGES_HEADER, LONG_CONTEXT_HEADER].map(|name| is_on(headers, name));
    let long_context = images.and(long_context)?;
    let (text, mut parts) = body::split(headers, encoding::decompress(headers, body, limit)?)?;
    let not_json =
        |cause| Refusal::field(&[], "json_invalid", format!("the body is not a JSON object: {cause}"));
    let text = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&text);
    values::check_count(text)?;
    // The prompt needs the digits and the keys as they were written, which only the raw text keeps.
    let written: BTreeMap<String, &RawValue> = serde_json::from_slice(text).map_err(not_json)?;
    if let Some(field) = written.keys().find(|field| !FIELDS.contains(&field.as_str())) {
        let error = Error::input(format!("unknown field `{field}`"));
        return Err(error.with_hint("send only `model`, `state`, `questions` and `assets`").into());
    }
    serde_json::from_slice::<EachOnce>(text).map_err(not_json)?;
    let field = |name: &str| written.get(name).map_or("null", |raw| raw.get());
    require_shapes(field)?;
    let assets = assets::data_urls(serde_json::from_str(field("assets")).map_err(not_json)?, &mut parts)?;
    body::require_none_left(&parts)?;
    let state = field("state");
    let questions = field("questions");
    let own = match assets::in_front(&assets, state, questions)? {
        Ok((images, state)) => {
            format!(r#"{{"state": {state}, "questions": {questions}, "images": {}}}"#, json!(images))
        }
        Err(_) if shares_state => {
            format!(r#"{{"state": {state}, "questions": {questions}, "assets": {}}}"#, json!(assets))
        }
        Err(reference) => {
            let problem = format!(
                "this model takes images only in front of the state, and {reference:?} is not only there"
            );
            let hint = "send the state as an array of the images and then the text";
            return Err(Error::input(problem).with_hint(hint).into());
        }
    };
    let request = Request::parse(&own)?.with_long_context(long_context);
    if let Some(id) = request.question_ids().find(|id| request.locates(id)).filter(|_| !shares_state) {
        let message = "this model answers only choice, noul and score";
        return Err(Refusal::field(&["questions", id], "invalid_question", message));
    }
    Ok(request)
}

/// Reading it refuses a field that is written twice, of which a map would keep only the last.
#[derive(Deserialize)]
struct EachOnce {
    #[serde(rename = "state")]
    _state: Option<IgnoredAny>,
    #[serde(rename = "questions")]
    _questions: Option<IgnoredAny>,
    #[serde(rename = "assets")]
    _assets: Option<IgnoredAny>,
}

fn is_on(headers: &HeaderMap, name: &str) -> Result<bool, Refusal> {
    match headers.get(name) {
        Some(value) if !value.as_bytes().eq_ignore_ascii_case(b"true") => Err(Refusal::Field(
            vec!["header".into(), name.into()],
            "enum",
            "it must be `true`, or left out".into(),
        )),
        value => Ok(value.is_some()),
    }
}

/// A JSON value's first character gives its type. One server has one model, so `model` may be anything, or absent.
fn require_shapes<'a>(field: impl Fn(&str) -> &'a str) -> Result<(), Refusal> {
    for (name, starts, shape) in [
        ("model", "\"n", "a string"),
        ("state", "\"{[", "a string, an object or an array"),
        ("questions", "{", "an object with at least one question"),
        ("assets", "{n", "an object of images"),
    ] {
        let text = field(name);
        let is_empty = name == "questions" && text.trim_matches(['{', '}']).trim().is_empty();
        if is_empty || !text.starts_with(|first| starts.contains(first)) {
            let kind = if text == "null" { "missing" } else { "value_error" };
            return Err(Refusal::field(&[name], kind, format!("`{name}` must be {shape}")));
        }
    }
    Ok(())
}
