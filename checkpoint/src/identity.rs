//! Upstream's `model_sha256`, which identifies a model across revisions.

use std::collections::BTreeMap;

use d3pack_base::hash::sha256_hex;
use d3pack_base::text;
use serde_json::{Map, Value, json};

use crate::names;

pub(crate) const DECISION_KEYS: [&str; 14] = [
    "format_version",
    "format_id",
    "prompt",
    "base_model",
    "revision",
    "codes",
    "token_ids",
    "temperature",
    "attention_mode",
    "pooling",
    "max_length",
    "readout_dtype",
    "prompt_layout",
    "temperature_by_questions",
];

/// The identity of a checkpoint with this `decision_config.json` and these files' names and SHA-256s.
pub fn model_sha256<'a>(decision: &Value, files: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let counts = |name: &str| {
        name.ends_with(".safetensors")
            || [names::TOKENIZER, names::TOKENIZER_CONFIG, names::CHAT_TEMPLATE].contains(&name)
    };
    let files: BTreeMap<_, _> = files.filter(|(name, _)| counts(name)).collect();
    let decision: Map<_, _> =
        DECISION_KEYS.iter().filter_map(|&key| Some((key.to_owned(), decision.get(key)?.clone()))).collect();
    sha256_hex(canonical(&json!({ "decision": decision, "files": files })).as_bytes())
}

/// As Python's `json.dumps` writes it with sorted keys, no spaces and ASCII only.
fn canonical(value: &Value) -> String {
    match value {
        Value::Object(object) => {
            let sorted: BTreeMap<_, _> = object.iter().collect();
            let members = sorted
                .into_iter()
                .map(|(key, value)| format!("{}:{}", canonical(&json!(key)), canonical(value)));
            format!("{{{}}}", text::join(members, ","))
        }
        Value::Array(items) => format!("[{}]", text::join(items.iter().map(canonical), ",")),
        Value::Number(number) if number.is_f64() => text::python_float(number.as_f64().unwrap_or_default()),
        other => {
            let escape = |unit: u16| {
                if unit < 0x7F { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") }
            };
            other.to_string().encode_utf16().map(escape).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use d3pack_registry::Family;

    use super::*;

    #[test]
    fn the_pins_give_upstreams_eight_identities() {
        let family = Family::pinned();
        assert_eq!(family.members.len(), 8);
        for member in &family.members {
            let files = member.files.iter().map(|(name, file)| (name.as_str(), file.sha256.as_str()));
            let identity = model_sha256(&family.decision_config(member), files);
            assert_eq!(identity, member.model_sha256, "{}", member.name);
        }
    }

    #[test]
    fn text_outside_ascii_is_escaped_as_python_does() {
        let text = canonical(&json!({"é": "😀\n", "a": [1e-5, 2]}));
        assert_eq!(text, r#"{"a":[1e-05,2],"\u00e9":"\ud83d\ude00\n"}"#);
    }
}
