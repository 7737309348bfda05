//! Seeded checkpoints, read back with the `safetensors` crate and compared with the recording.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use d3pack_base::{files, hash};
use d3pack_testkit::{Dtype, Recipe, Requests, Tensor, fixtures_dir};
use half::{bf16, f16};
use safetensors::SafeTensors;
use serde_json::{Value, json};
use tempfile::TempDir;

fn written(recipe: &Recipe) -> TempDir {
    let folder = TempDir::new().unwrap();
    recipe.write(folder.path()).unwrap();
    folder
}

fn file_names(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn digests(folder: &Path) -> Value {
    let digest = |name: &str| hash::sha256_hex(&fs::read(folder.join(name)).unwrap());
    file_names(folder).iter().map(|name| (name, digest(name))).collect()
}

/// Every tensor in the folder, with the file that holds it.
fn tensors(folder: &Path) -> BTreeMap<String, (String, Tensor)> {
    let mut all = BTreeMap::new();
    for file in file_names(folder).into_iter().filter(|name| name.ends_with(".safetensors")) {
        for (name, view) in
            SafeTensors::deserialize(&fs::read(folder.join(&file)).unwrap()).unwrap().tensors()
        {
            let halves = view.data().as_chunks().0.iter();
            let words = view.data().as_chunks().0.iter();
            let values = match view.dtype() {
                safetensors::Dtype::BF16 => {
                    halves.map(|bytes| bf16::from_le_bytes(*bytes).to_f32()).collect()
                }
                safetensors::Dtype::F16 => halves.map(|bytes| f16::from_le_bytes(*bytes).to_f32()).collect(),
                _ => words.map(|bytes| f32::from_le_bytes(*bytes)).collect(),
            };
            all.insert(name.clone(), (file.clone(), Tensor { name, shape: view.shape().to_vec(), values }));
        }
    }
    all
}

fn recorded(name: &str) -> Value {
    let folder = if Recipe::NAMES.contains(&name) { "" } else { "shared-state" };
    files::read_json::<Value>(&fixtures_dir().join(folder).join("recording.json")).unwrap()["recipes"][name]
        .take()
}

#[test]
fn recipes_give_the_files_that_were_recorded() {
    for name in Recipe::names() {
        let found = digests(written(&Recipe::named(name)).path());
        assert_eq!(found, recorded(name)["sha256"], "{name} changed; see fixtures/models/README.md");
    }
}

#[test]
fn recipes_were_measured_to_have_their_properties() {
    let properties = [
        ("uneven", "moved_by_int8", 0.0..0.015),
        ("uneven", "moved_by_other_mask", 0.05..1.0),
        ("uneven", "moved_by_no_image_positions", 0.05..1.0),
        ("causal", "moved_by_other_mask", 0.04..1.0),
        ("outliers", "largest_residual", 29_000.0..32_000.0),
        ("fast-decay", "lowest_log_decay", -5000.0..-1024.0),
        ("fast-decay", "median_log_decay", -5000.0..-100.0),
        ("equal-keys", "median_key_cosine", 0.99..1.0),
        ("equal-keys", "median_beta", 0.99..1.001),
        ("equal-keys", "lowest_log_decay", -0.01..0.0),
        ("tiny-outputs", "median_delta_output", 5e-6..2e-5),
    ];
    let delta_net_counts = Recipe::NAMES.map(|name| (name, "moved_by_no_delta_net", 0.05..1.0));
    for (name, what, range) in properties.into_iter().chain(delta_net_counts) {
        let figure = recorded(name)["measured"][what].as_f64().unwrap();
        assert!(range.contains(&figure), "{name}: {what} is {figure}");
    }
}

#[test]
fn every_wrong_mask_moves_a_shared_state_by_ten_times_the_wiring_limit() {
    for name in Recipe::SHARED_STATE {
        let Value::Object(moves) = recorded(name)["moved_by_wrong_masks"].take() else { panic!("{name}") };
        assert_eq!(moves.len(), 5);
        moves.iter().for_each(|(mask, moved)| assert!(moved.as_f64().unwrap() > 1e-3, "{name}: {mask}"));
    }
}

#[test]
fn every_question_has_a_recorded_answer() {
    let text = Recipe::NAMES.map(|name| (Requests::Text, name));
    for (requests, name) in text.into_iter().chain([(Requests::Media, "uneven"), (Requests::Media, "causal")])
    {
        let lines = requests.lines();
        let expected = requests.expected(name);
        assert_eq!(lines.len(), expected.len());
        for (line, answers) in lines.iter().zip(expected) {
            let request: Value = serde_json::from_str(line).unwrap();
            assert!(request["questions"].as_object().unwrap().keys().eq(answers.iter().map(|a| &a.question)));
            for answer in answers {
                assert!((answer.probabilities.iter().sum::<f64>() - 1.0).abs() < 1e-5);
                assert!(
                    answer.ids.as_ref().is_none_or(|ids| answer.has_ids(ids) && !answer.has_ids(&ids[1..]))
                );
                assert_eq!(answer.distance(&vec![f64::NAN; answer.probabilities.len()]), f64::INFINITY);
            }
        }
    }
}

#[test]
fn storage_choices_leave_the_values_alone() {
    let plain = tensors(written(&Recipe::named("tiny-outputs")).path());
    for (dtype, index, file_count) in [(Dtype::F16, true, 8..20), (Dtype::F32, false, 6..7)] {
        let mut recipe = Recipe::named("tiny-outputs");
        (recipe.dtype, recipe.index, recipe.model_prefix, recipe.shard_bytes) = (dtype, index, true, 100_000);
        let folder = written(&recipe);
        assert!(file_count.contains(&file_names(folder.path()).len()));
        let found = tensors(folder.path());
        assert_eq!(found.len(), plain.len());
        for (name, (_, tensor)) in &plain {
            let name = if name == "weight" { name.clone() } else { format!("model.{name}") };
            assert_eq!(found[&name].1.values, tensor.values, "{name} as {dtype:?}");
        }
        if index {
            let index: Value = files::read_json(&folder.path().join("model.safetensors.index.json")).unwrap();
            let backbone = found.iter().filter(|(name, _)| *name != "weight");
            assert_eq!(
                index["weight_map"],
                backbone.map(|(name, (file, _))| (name, &**file)).collect::<Value>()
            );
        }
    }
}

#[test]
fn edits_reach_the_files() {
    let mut recipe = Recipe::named("causal");
    let folder = TempDir::new().unwrap();
    recipe.write_edited(folder.path(), |_| true).unwrap();
    assert_eq!(digests(folder.path()), recorded("causal")["sha256"]);

    recipe.extra.push(Tensor { name: "lm_head.weight".into(), shape: vec![3], values: vec![0.5] });
    let edit = |tensor: &mut Tensor| {
        match tensor.name.as_str() {
            "language_model.norm.weight" => tensor.values[1] = f32::NAN,
            "language_model.embed_tokens.weight" => tensor.name = "renamed".into(),
            "weight" => tensor.shape[0] = 254,
            _ => {}
        }
        !tensor.name.starts_with("visual.")
    };
    recipe.write_edited(folder.path(), edit).unwrap();
    let found = tensors(folder.path());
    assert!(found["language_model.norm.weight"].1.values[1].is_nan());
    assert_eq!(found["renamed"].1.shape, [1280, 64]);
    assert_eq!(found["weight"].1.shape, [254, 64]);
    assert_eq!(found["lm_head.weight"].1.values, [0.5, 0.0, 0.0]);
    assert!(!found.keys().any(|name| name.starts_with("visual.")));
}

#[test]
fn random_recipes_vary() {
    let recipes: Vec<_> = (0..12).map(Recipe::random).collect();
    let distinct =
        |of: fn(&Recipe) -> &Value| recipes.iter().map(|r| of(r).to_string()).collect::<BTreeSet<_>>();
    assert_eq!(distinct(|recipe| &recipe.config).len(), 12);
    assert_eq!(distinct(|recipe| &recipe.decision_config["attention_mode"]).len(), 2);
    for recipe in &recipes {
        let readout = tensors(written(recipe).path()).remove("weight").unwrap().1;
        assert_eq!(json!(readout.shape), json!([255, recipe.config["text_config"]["hidden_size"]]));
    }
}

#[test]
fn a_real_config_takes_the_demo_tokenizers_ids() {
    let config = json!({ "image_token_id": 248056, "text_config": { "vocab_size": 248320 } });
    let recipe = Recipe::from_config(config, json!({ "temperature": 2.0, "token_ids": [7] }));
    let demo =
        |file: &str| files::read_json::<Value>(&d3pack_testkit::demo_dir().join("checkpoint").join(file));
    let image_id = recipe.config["image_token_id"].to_string();
    assert_eq!(
        demo("tokenizer_config.json").unwrap()["added_tokens_decoder"][image_id]["content"],
        "<|image_pad|>"
    );
    assert_eq!(recipe.decision_config["token_ids"], demo("decision_config.json").unwrap()["token_ids"]);
    assert_eq!(recipe.decision_config["temperature"], 2.0);
    assert_eq!(recipe.config["text_config"]["vocab_size"], 248320);
    let error = recipe.write(TempDir::new().unwrap().path()).unwrap_err();
    assert!(error.to_string().contains("missing field `hidden_size`"), "{error}");
}

#[test]
fn the_binary_writes_only_into_an_empty_folder() {
    let folder = TempDir::new().unwrap();
    let run = |name: &str| {
        let output =
            Command::new(env!("CARGO_BIN_EXE_seeded-checkpoint")).arg(name).arg(folder.path()).output();
        output.map(|output| (output.status.code(), String::from_utf8(output.stderr).unwrap())).unwrap()
    };
    assert!(matches!(run("even"), (Some(2), message) if message.contains("the names are uneven, causal")));
    assert_eq!(run("outliers"), (Some(0), String::new()));
    assert!(matches!(run("causal"), (Some(2), message) if message.contains("is not empty")));
    assert_eq!(digests(folder.path()), recorded("outliers")["sha256"]);
}
