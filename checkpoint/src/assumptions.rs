//! What d3pack takes for granted when it writes d3's prompt for a model. A checkpoint that says otherwise is refused.

use std::path::Path;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Result, files, text};
use d3pack_registry::Family;
use serde_json::Value;

use crate::added_tokens::AddedTokens;
use crate::identity::DECISION_KEYS;
use crate::names;

/// Those that upstream's identity leaves out.
const OTHER_DECISION_KEYS: [&str; 3] = ["validated_length", "systemone", "box_calibration"];
const SYSTEM_ONE_KEYS: [&str; 5] =
    ["question_types", "image_placements", "box_calibration", "track_rates", "box_video_max_seconds"];
const TEMPLATE_KEY: &str = "chat_template";
/// Those of the prompt's markers whose ids no config states.
const TURN_MARKERS: [&str; 4] = ["<|im_start|>", "<|im_end|>", "<think>", "</think>"];

/// The hashes that the family's members have for this file.
fn published(file: &str) -> Vec<&'static str> {
    let members = Family::pinned().members.iter();
    members.filter_map(|member| Some(member.files.get(file)?.sha256.as_str())).collect()
}

pub(crate) fn check_decision(folder: &Path, decision: &Value) -> Result<()> {
    let file = names::DECISION_CONFIG;
    // Not every member's keys are known, but each is compared with upstream's own answers.
    if published(file).contains(&&*sha256_hex(&files::read(&folder.join(file), files::MAX_JSON_BYTES)?)) {
        return Ok(());
    }
    if decision["format_id"].is_null() && decision["prompt"].is_null() {
        return Err(Error::input(format!(
            "`{file}` has no `format_id` and no `prompt`, so this is another vendor's model, which d3's prompt does not suit"
        ))
        .with_hint(r#"if it does use d3's prompt, add "prompt": "d3" to that file"#));
    }
    let keys = |object: &Value| -> Vec<String> {
        object.as_object().into_iter().flat_map(|keys| keys.keys().cloned()).collect()
    };
    let is_known = |key: &String| DECISION_KEYS.iter().chain(&OTHER_DECISION_KEYS).any(|known| known == key);
    let nested =
        keys(&decision["systemone"]).into_iter().filter(|key| !SYSTEM_ONE_KEYS.contains(&key.as_str()));
    let unknown: Vec<_> = (keys(decision).into_iter().filter(|key| !is_known(key)))
        .chain(nested.map(|key| format!("systemone.{key}")))
        .map(|key| format!("`{}`", key.escape_debug()))
        .collect();
    if unknown.is_empty() {
        return Ok(());
    }
    let unknown = text::join(unknown, ", ");
    let message = format!("`{file}` sets {unknown}, which d3pack does not know and would ignore");
    let hint = format!("if the model does use d3's prompt and readout, remove {unknown}; or upgrade d3pack");
    Err(Error::input(message).with_hint(hint))
}

/// Refuses a chat template that the tokenizer or the processor in `folder` would use, unless it is a published one.
pub(crate) fn check_templates(folder: &Path, has: impl Fn(&str) -> bool) -> Result<()> {
    check_templates_against(folder, has, &published(names::CHAT_TEMPLATE))
}

fn check_templates_against(folder: &Path, has: impl Fn(&str) -> bool, published: &[&str]) -> Result<()> {
    let mut found = Vec::new();
    if has(names::CHAT_TEMPLATE) {
        let bytes = files::read(&folder.join(names::CHAT_TEMPLATE), files::MAX_JSON_BYTES)?;
        found.push((format!("`{}`", names::CHAT_TEMPLATE), Value::from(String::from_utf8_lossy(&bytes))));
    }
    // That file takes the place of the tokenizer's own, and the processor's takes the place of that file.
    let tokenizers = found.is_empty().then_some(names::TOKENIZER_CONFIG);
    let configs = tokenizers.into_iter().chain([names::PROCESSOR_CONFIG, names::PROCESSOR_CHAT_TEMPLATE]);
    for file in configs.filter(|file| has(file)) {
        let config: Value = files::read_json(&folder.join(file))?;
        found
            .push((format!("`{TEMPLATE_KEY}` of `{file}`"), default_template(&config[TEMPLATE_KEY]).clone()));
    }
    let is_foreign = |template: &Value| match template {
        Value::Null => false,
        Value::String(template) => !is_among(template, published),
        _ => true,
    };
    let places: Vec<_> =
        found.into_iter().filter(|(_, template)| is_foreign(template)).map(|(place, _)| place).collect();
    if places.is_empty() {
        return Ok(());
    }
    let places = places.join(" and ");
    Err(Error::input(format!(
        "the chat template in {places} is none of those published with d3, and d3pack writes only their prompt"
    ))
    .with_hint(format!("if the model does use d3's prompt, remove {places}")))
}

/// Several may be saved together, each under a name.
fn default_template(saved: &Value) -> &Value {
    let named = saved.as_array().and_then(|all| all.iter().find(|one| one["name"] == "default"));
    named.map(|one| &one["template"]).or(saved.get("default")).unwrap_or(saved)
}

/// Git and editors change line ends, and add or remove a last one. Neither changes what a template renders.
fn is_among(template: &str, hashes: &[&str]) -> bool {
    let template = template.replace("\r\n", "\n");
    let bare = template.strip_suffix('\n').unwrap_or(&template);
    [bare, &format!("{bare}\n")].iter().any(|form| hashes.contains(&&*sha256_hex(form.as_bytes())))
}

pub(crate) fn check_tokenizer(folder: &Path, added: &AddedTokens) -> Result<()> {
    let file = names::TOKENIZER_CONFIG;
    let settings: Value = files::read_json(&folder.join(file))?;
    if let Some(key) = ["split_special_tokens", "fix_mistral_regex"].iter().find(|key| settings[key] == true)
    {
        return Err(Error::input(format!("`{file}` sets `{key}`, which d3pack does not implement"))
            .with_hint(format!("if the model does use d3's prompt and tokens, remove `{key}`")));
    }
    if let Some(marker) = TURN_MARKERS.iter().find(|marker| added.unnumbered.contains(**marker)) {
        return Err(Error::input(format!("the special token {marker:?} is named, but no file gives its id"))
            .with_hint("save the tokenizer again with Transformers' `save_pretrained`"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const KNOWN: &str = "{{ turns }}\n{{ opening }}";

    fn refusal(contents: &[(&str, String)]) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        contents.iter().for_each(|(file, text)| std::fs::write(folder.path().join(file), text).unwrap());
        let has = |file: &str| folder.path().join(file).exists();
        let error = check_templates_against(folder.path(), has, &[&sha256_hex(KNOWN.as_bytes())]).err()?;
        error.hint().map(String::from)
    }

    #[test]
    fn a_template_counts_wherever_it_is_saved_and_however_its_lines_end() {
        let inline = |template: Value| json!({"chat_template": template}).to_string();
        let jinja = |text: &str| (names::CHAT_TEMPLATE, text.to_owned());
        let named =
            |text: &str| json!([{"name": "tools", "template": "x"}, {"name": "default", "template": text}]);
        for fine in [
            vec![],
            vec![jinja(KNOWN)],
            vec![jinja(&format!("{KNOWN}\n").replace('\n', "\r\n"))],
            vec![jinja(KNOWN), (names::TOKENIZER_CONFIG, inline("shadowed".into()))],
            vec![(names::TOKENIZER_CONFIG, inline(Value::Null))],
            vec![(names::TOKENIZER_CONFIG, inline(named(KNOWN)))],
        ] {
            assert_eq!(refusal(&fine), None, "{fine:?}");
        }
        for foreign in [
            vec![jinja("{{ turns }}")],
            vec![(names::TOKENIZER_CONFIG, inline("other".into()))],
            vec![(names::TOKENIZER_CONFIG, inline(named("other")))],
            vec![(names::PROCESSOR_CHAT_TEMPLATE, inline("other".into())), jinja(KNOWN)],
            vec![(names::PROCESSOR_CONFIG, inline("other".into())), jinja(KNOWN)],
        ] {
            let hint = refusal(&foreign).unwrap_or_default();
            assert!(hint.contains("remove") && hint.contains(foreign[0].0), "{foreign:?}: {hint}");
        }
    }

    #[test]
    fn the_family_has_three_templates_and_no_setting_that_is_refused() {
        let mut templates = published(names::CHAT_TEMPLATE);
        templates.dedup();
        assert_eq!(templates.len(), 3);
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(names::DECISION_CONFIG), "saved again").unwrap();
        let family = Family::pinned();
        for member in &family.members {
            let checked = check_decision(folder.path(), &family.decision_config(member));
            assert_eq!(checked, Ok(()), "{}", member.name);
        }
    }
}
