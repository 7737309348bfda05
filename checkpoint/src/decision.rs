//! The host's settings in `decision_config.json`.

use d3pack_base::{Error, Result};
use d3pack_registry::decision::Decision;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::names::{self, RESTORE};

/// What `long_context` allows when there is no `max_length`: all of the model's positions.
const LONGEST_CONTEXT: usize = 262_144;

pub(crate) fn host_settings(raw: &Value) -> Result<Decision> {
    setting::<Map<String, Value>>(raw, "systemone")?;
    let max_length: Option<usize> = setting(raw, "max_length")?;
    let max_input_tokens = max_length.into_iter().chain(setting(raw, "validated_length")?).min();
    let lifted = max_length.unwrap_or(LONGEST_CONTEXT);
    Ok(Decision {
        max_input_tokens,
        long_context_tokens: max_input_tokens.is_some_and(|usual| usual < lifted).then_some(lifted),
        prompt_layout: setting(raw, "prompt_layout")?,
        temperature_by_questions: setting(raw, "temperature_by_questions")?,
        question_types: known_names(raw, "systemone.question_types")?,
        image_placements: known_names(raw, "systemone.image_placements")?,
        box_calibration: setting(raw, "systemone.box_calibration")?
            .or(setting(raw, "box_calibration")?)
            .unwrap_or_default(),
    })
}

/// The value at a dotted path, unless it is absent or null.
pub(crate) fn setting<T: DeserializeOwned>(raw: &Value, path: &str) -> Result<Option<T>> {
    Option::deserialize(path.split('.').fold(raw, |value, key| &value[key])).map_err(|cause| {
        Error::input(format!("`{path}` of `{}` cannot be used: {cause}", names::DECISION_CONFIG))
            .with_hint(RESTORE)
    })
}

/// A list of abilities. One that d3pack lacks changes no other answer, so it is left out and not refused.
fn known_names<T: DeserializeOwned>(raw: &Value, path: &str) -> Result<Vec<T>> {
    let names: Vec<String> = setting(raw, path)?.unwrap_or_default();
    Ok(names.into_iter().filter_map(|name| T::deserialize(Value::String(name)).ok()).collect())
}

#[cfg(test)]
mod tests {
    use d3pack_registry::Family;
    use d3pack_registry::decision::{Placement, PromptLayout, QuestionType};
    use serde_json::json;

    use super::*;
    use crate::Description;

    /// The settings of a pinned member, under another name and with these keys replaced.
    fn settings(size: &str, changes: Value) -> Result<Decision> {
        let family = Family::pinned();
        let member = family.members.iter().find(|member| member.size() == size).unwrap();
        let mut raw = family.decision_config(member);
        raw.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        Ok(Description::parse("renamed", &member.config, raw)?.config.d3pack.decision)
    }

    #[test]
    fn the_published_settings_are_read() {
        assert_eq!(settings("mini", json!({})), Ok(Decision::default()));
        let [turbo, ultra] = ["turbo", "ultra"].map(|size| settings(size, json!({})).unwrap());
        assert_eq!(turbo.question_types, [QuestionType::Box, QuestionType::Track]);
        assert_eq!(turbo.image_placements, [Placement::Instructions, Placement::Criteria]);
        assert_eq!((turbo.box_calibration.len(), turbo.temperature_for(1)), (38, None));
        assert_eq!(ultra.prompt_layout, Some(PromptLayout::HeaderV1));
        assert_eq!([1, 2].map(|count| ultra.temperature_for(count)), [Some(1.046), Some(1.0)]);
        assert!(turbo.is_plain() && !ultra.is_plain());
        for key in ["prompt_layout", "temperature_by_questions"] {
            assert!(!settings("ultra", json!({key: null})).unwrap().is_plain(), "without {key}");
        }
        let outside = settings("ultra", json!({"box_calibration": [[0, 0.5]]})).unwrap();
        assert_eq!(outside.box_calibration, [[0.0, 0.5]]);
    }

    #[test]
    fn long_context_lifts_only_the_validated_length() {
        for (max_length, validated_length, caps) in [
            (None, None, [None, None]),
            (None, Some(100), [Some(100), Some(262_144)]),
            (Some(300), Some(100), [Some(100), Some(300)]),
            (Some(50), Some(100), [Some(50), Some(50)]),
            (Some(50), None, [Some(50), Some(50)]),
        ] {
            let changes = json!({"max_length": max_length, "validated_length": validated_length});
            let decision = settings("turbo", changes).unwrap();
            assert_eq!([false, true].map(|long| decision.token_cap(long)), caps);
        }
    }

    #[test]
    fn bad_settings_are_refused_by_name() {
        let table = |bounds: Value, values: Value| json!({"temperature_by_questions": {"max_questions": bounds, "temperature": values}});
        for (changes, cause) in [
            (json!({"attention_mode": "prefix_noncausal"}), "`attention_mode` of"),
            (json!({"prompt_layout": "header-v2"}), "`prompt_layout` of"),
            (json!({"validated_length": 0}), "above 0"),
            (json!({"max_length": -1}), "`max_length` of"),
            (json!({"systemone": []}), "`systemone` of"),
            (json!({"systemone": {"question_types": "box"}}), "`systemone.question_types` of"),
            (json!({"systemone": {"box_calibration": [[0, 0, 0]]}}), "`systemone.box_calibration` of"),
            (json!({"box_calibration": [[0.5, 0], [0.25, 1]]}), "must ascend"),
            (json!({"box_calibration": [[0.5, 2]]}), "from 0 to 1"),
            (table(json!([2, 2]), json!([1, 1, 1])), "positive and ascend"),
            (table(json!([0]), json!([1, 1])), "positive and ascend"),
            (table(json!([1]), json!([1])), "one more entry"),
            (table(json!([1]), json!([1, 0])), "above 0"),
            (json!({"temperature_by_questions": {"x": 1}}), "unknown field `x`"),
        ] {
            let error = settings("ultra", changes).unwrap_err();
            assert!(error.to_string().contains(cause) && error.hint().is_some(), "{error}");
        }
    }
}
