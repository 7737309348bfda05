//! Checkpoints that are not what d3pack takes for granted.

use std::fs;
use std::path::Path;

use d3pack_base::Silent;
use d3pack_checkpoint::{Checkpoint, Outline};
use d3pack_registry::format::Entry;
use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::{Recipe, fixtures_dir};
use serde::Deserialize;
use serde_json::{Value, json};

use super::support::{SMALL, edit_json};

/// A file, a JSON pointer into it, and the value to put there; null removes it.
type Edit = (String, String, Value);

fn apply(folder: &Path, (file, pointer, value): Edit) {
    let Some((parent, key)) = pointer.rsplit_once('/') else {
        return fs::write(folder.join(file), value.to_string()).unwrap();
    };
    edit_json(&folder.join(file), |whole| match (whole.pointer_mut(parent).unwrap(), value) {
        (Value::Array(items), Value::Null) => drop(items.remove(key.parse().unwrap())),
        (Value::Object(fields), Value::Null) => drop(fields.remove(key)),
        (parent, value) => parent[key] = value,
    });
}

fn edited(edits: Value) -> Scratch {
    let scratch = Scratch::with_checkpoint(&Recipe::named("causal"));
    Vec::deserialize(edits).unwrap().into_iter().for_each(|edit| apply(&scratch.checkpoint(), edit));
    scratch
}

#[test]
fn tokens_are_transformers_wherever_they_are_declared() {
    let recorded = fs::read_to_string(fixtures_dir().join("tokenizers.jsonl")).unwrap();
    assert!(recorded.lines().count() > 15);
    for line in recorded.lines() {
        let variant: Value = serde_json::from_str(line).unwrap();
        let scratch = edited(variant["edits"].clone());
        let tokenizer =
            Checkpoint::open_folder(&scratch.checkpoint()).unwrap().tokenizer().unwrap().tokenizer;
        let encoding = tokenizer.encode(variant["text"].as_str().unwrap(), false).unwrap();
        assert_eq!(json!(encoding.get_ids()), variant["ids"], "{}", variant["name"]);
        let added = tokenizer.get_added_tokens_decoder().into_iter();
        let mut special: Vec<_> = added.filter(|(_, token)| token.special).map(|(id, _)| id).collect();
        special.sort_unstable();
        assert_eq!(json!(special), variant["special"], "{}", variant["name"]);
    }
}

#[test]
fn another_prompt_is_refused_with_the_way_out_except_for_a_bundle_that_exists() {
    let clean = edited(json!([]));
    clean.convert(SMALL).succeeds();
    let (entry, _) = Entry::read(&clean.bundle()).unwrap();
    let decision = "decision_config.json";
    let config = "tokenizer_config.json";
    for (edits, cause, way_out) in [
        (
            json!([[decision, "/format_id", null], [decision, "/prompt", null]]),
            "another vendor's",
            r#"add "prompt": "d3""#,
        ),
        (json!([[decision, "/system_prompt", "Route."]]), "`system_prompt`", "remove `system_prompt`"),
        (json!([[decision, "/systemone", {"bins": 64}]]), "`systemone.bins`", "remove `systemone.bins`"),
        (json!([["chat_template.jinja", "", "{{ x }}"]]), "chat template", "remove `chat_template.jinja`"),
        (json!([[config, "/chat_template", "{{ x }}"]]), "chat template", "remove `chat_template` of"),
        (json!([["chat_template.json", "", {"chat_template": "x"}]]), "chat template", "chat_template.json"),
        (json!([[config, "/split_special_tokens", true]]), "`split_special_tokens`", "remove"),
        (
            json!([
                [config, "/added_tokens_decoder", null],
                ["tokenizer.json", "/added_tokens/11", null],
                [config, "/extra_special_tokens", ["</think>"]]
            ]),
            "no file gives its id",
            "save the tokenizer again",
        ),
    ] {
        let scratch = edited(edits);
        scratch.convert(SMALL).exits(2).says(cause).says(way_out);
        assert!(!scratch.bundle().exists());
        Outline::recorded(&scratch.checkpoint(), &entry, &Silent).unwrap();
    }
    for key in ["/format_id", "/prompt"] {
        Checkpoint::open_folder(&edited(json!([[decision, key, null]])).checkpoint()).unwrap();
    }
}

#[test]
fn a_file_of_tokens_is_recorded_only_if_it_adds_one_and_an_entry_without_it_does_not_reproduce() {
    let scratch = edited(json!([["tokenizer_config.json", "/added_tokens_decoder", null]]));
    let declare =
        |tokens: Value| apply(&scratch.checkpoint(), ("added_tokens.json".into(), String::new(), tokens));
    let reproduce = || {
        let mut command = scratch.d3pack("reproduce", "--checkpoint");
        command.arg(scratch.checkpoint());
        command
    };
    scratch.convert(SMALL).succeeds();
    declare(json!({"<think>": 1060}));
    reproduce().succeeds();
    declare(json!({"<ticket>": 1062}));
    reproduce().exits(2).says("would now be read differently: `added_tokens.json` counts");
    scratch.convert(&format!("{SMALL} --force")).succeeds();
    assert!(Entry::read(&scratch.bundle()).unwrap().0.source.files.contains_key("added_tokens.json"));
    reproduce().succeeds();
}
