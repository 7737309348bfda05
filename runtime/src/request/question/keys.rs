//! The keys of a question that are not read. Upstream ignores them all, and so asks another question than was meant.

use d3pack_base::text::{folded, is_one_slip_apart};

use crate::request::json::{Json, Object};

const READ: [&str; 5] = ["type", "instructions", "criteria", "at", "rate"];
/// No name here is longer.
const MOST_NAME_BYTES: usize = 32;

// Names are folded, and in the singular.
const INSTRUCTION_NAMES: &str = "question prompt systemprompt context example rubric guideline hint";
const CRITERIA_NAMES: &str = "criterion option choice level scale true false yes no";
const REQUEST_NAMES: &str = "state image video asset";

/// Those that no type of question reads.
pub(crate) fn unread(fields: &Object) -> impl Iterator<Item = (&String, &Json)> {
    fields.iter().filter(|(key, _)| !READ.contains(&key.as_str()))
}

/// Refuses a key that may have been meant for the model.
pub(super) fn check(fields: &Object) -> Result<(), String> {
    let lacks = |key: &str| fields.get(key).is_none_or(Json::is_falsy);
    let place = |key: &str, value: &Json| {
        let name = folded(&key[..key.floor_char_boundary(MOST_NAME_BYTES)]);
        let name = name.strip_suffix('s').unwrap_or(&name);
        let is_like = |own: &str| name == own || is_one_slip_apart(name, own);
        let is_among = |names: &str| names.split(' ').any(|own| own == name);
        // Without instructions, any text may be the question.
        let is_only_text = lacks("instructions") && name != "id" && matches!(value, Json::String(_));
        let is_only_list = lacks("criteria")
            && ["label", "answer", "description"].contains(&name)
            && !matches!(value, Json::String(_) | Json::Bool(_));
        if is_among(REQUEST_NAMES) {
            Some("the request itself")
        } else if is_like("criteria") || is_among(CRITERIA_NAMES) || is_only_list {
            Some("`criteria`")
        } else {
            (is_like("instruction") || is_among(INSTRUCTION_NAMES) || is_only_text)
                .then_some("`instructions`")
        }
    };
    let mut given = unread(fields).filter(|(_, value)| !value.is_falsy());
    match given.find_map(|(key, value)| Some((key, place(key, value)?))) {
        Some((key, place)) => Err(format!("its key `{key}` is not read; move it into {place}, or remove it")),
        None => Ok(()),
    }
}
