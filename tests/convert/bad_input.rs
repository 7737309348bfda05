//! Every refusal names its cause, leaves nothing behind and harms nothing.

use std::fs;
use std::path::Path;

use d3pack_checkpoint::Checkpoint;
use d3pack_converter::Plan;
use d3pack_registry::format;
use d3pack_testkit::cli::{Run, Scratch, d3pack};
use d3pack_testkit::{Recipe, Tensor};
use serde_json::json;

use super::support::{SMALL, after_shell, edit_json, names, tree};

const SHARD: &str = "model-00001-of-00001.safetensors";
const DOWN: &str = "language_model.layers.3.mlp.down_proj.weight";

#[track_caller]
fn refused(scratch: &Scratch, status: i32, flags: &str, words: &[&str]) {
    let outcome = scratch.convert(flags).exits(status).says("hint: ");
    words.iter().fold(outcome, |outcome, word| outcome.says(word));
    assert_eq!(names(&scratch.join("")), ["source"]);
}

fn with_tensor(name: &str, edit: impl Fn(&mut Tensor) -> bool) -> Scratch {
    let scratch = Scratch::empty();
    Recipe::named("uneven")
        .write_edited(&scratch.checkpoint(), |tensor| tensor.name != name || edit(tensor))
        .unwrap();
    scratch
}

fn with_value(name: &str, index: usize, value: f32) -> Scratch {
    with_tensor(name, |tensor| {
        tensor.values[index] = value;
        true
    })
}

fn with_files(edit: impl FnOnce(&Path)) -> Scratch {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    edit(&scratch.checkpoint());
    scratch
}

#[test]
fn missing_misshaped_and_unknown_tensors_are_named() {
    refused(&with_tensor(DOWN, |_| false), 2, SMALL, &[DOWN, "is missing"]);
    let transposed = with_tensor(DOWN, |tensor| {
        tensor.shape.reverse();
        true
    });
    refused(&transposed, 2, SMALL, &[DOWN, "[136, 80]", "[80, 136]"]);
    let mut recipe = Recipe::named("uneven");
    recipe.extra.push(Tensor {
        name: "language_model.layers.0.mlp.up_proj.bias".into(),
        shape: vec![2],
        values: vec![0.0; 2],
    });
    refused(&Scratch::with_checkpoint(&recipe), 2, SMALL, &["up_proj.bias", "has no place"]);
}

#[test]
fn values_that_the_graph_cannot_hold_are_located() {
    refused(&with_value(DOWN, 136 * 7 + 5, f32::NAN), 2, SMALL, &[DOWN, "NaN at row 7, column 5"]);
    refused(&with_value(DOWN, 1, 131_072.0), 2, SMALL, &[DOWN, "fp16's range"]);
    refused(&with_value(DOWN, 1, -131_072.0), 2, &format!("{SMALL} --weights fp16"), &[DOWN, "fp16's range"]);
    refused(
        &with_value("language_model.embed_tokens.weight", 80, 1e6),
        2,
        SMALL,
        &["embed_tokens", "fp16's range", "row 1"],
    );
    refused(
        &with_value("language_model.layers.0.linear_attn.A_log", 2, 100.0),
        2,
        SMALL,
        &["A_log", "index 2"],
    );
    refused(
        &with_value("visual.merger.norm.bias", 0, f32::INFINITY),
        2,
        SMALL,
        &["visual.merger.norm.bias", "inf"],
    );
    refused(&with_value("weight", 0, f32::NAN), 2, SMALL, &["readout.weight", "NaN"]);
}

#[test]
fn what_stands_in_place_of_a_shard_is_named() {
    let whole = fs::read(with_files(|_| {}).checkpoint().join(SHARD)).unwrap();
    let cases: [(&[u8], &str); 8] = [
        (&whole[..whole.len() - 100], "is truncated at the tensor"),
        (&whole[..100], "is truncated"),
        (&whole[..3], "is truncated"),
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "a Git LFS pointer"),
        (b"<!DOCTYPE html><title>502</title>", "an HTML page"),
        (b"GGUF\x03\0\0\0\0\0\0\0", "GGUF"),
        (b"PK\x03\x04\0\0\x08\x08archive/data.pkl", "pickle"),
    ];
    for (content, what) in cases {
        refused(
            &with_files(|folder| fs::write(folder.join(SHARD), content).unwrap()),
            2,
            SMALL,
            &[SHARD, what],
        );
    }
}

#[test]
fn missing_files_are_named_and_the_tokenizer_before_any_weight() {
    for file in ["config.json", "decision_config.json", "tokenizer_config.json", "readout.safetensors", SHARD]
    {
        refused(
            &with_files(|folder| fs::remove_file(folder.join(file)).unwrap()),
            2,
            SMALL,
            &[&format!("`{file}` is missing")],
        );
    }
    let both = with_files(|folder| {
        fs::remove_file(folder.join("tokenizer.json")).unwrap();
        fs::write(folder.join(SHARD), "").unwrap();
    });
    refused(&both, 2, SMALL, &["`tokenizer.json` is missing"]);
    let pickled = with_files(|folder| {
        fs::remove_file(folder.join("model.safetensors.index.json")).unwrap();
        fs::rename(folder.join(SHARD), folder.join("pytorch_model.bin")).unwrap();
    });
    refused(&pickled, 2, SMALL, &["pytorch_model.bin", "pickle"]);
}

#[test]
fn configs_that_d3pack_cannot_honour_are_refused_by_name() {
    let cases = [
        ("config.json", "/model_type", json!("llama"), "\"llama\""),
        ("config.json", "/text_config/hidden_act", json!("gelu"), "hidden_act"),
        ("config.json", "/text_config/num_key_value_heads", json!(0), "num_key_value_heads is 0"),
        ("config.json", "/text_config/num_hidden_layers", json!(9), "num_hidden_layers"),
        ("decision_config.json", "/attention_mode", json!("prefix_noncausal"), "prefix_noncausal"),
        ("decision_config.json", "/temperature", json!(0), "temperature"),
        ("decision_config.json", "/token_ids/3", json!(7), "the configs say [7]"),
        (
            "model.safetensors.index.json",
            "/weight_map/language_model.norm.weight",
            json!("../x.safetensors"),
            "../x.safetensors",
        ),
    ];
    for (file, pointer, value, word) in cases {
        let scratch = with_files(|folder| {
            edit_json(&folder.join(file), |config| *config.pointer_mut(pointer).unwrap() = value)
        });
        refused(&scratch, 2, SMALL, &[word]);
    }
    let quantised = Recipe::named("uneven").with_config(json!({"quantization_config": {"bits": 4}}));
    refused(&Scratch::with_checkpoint(&quantised), 2, SMALL, &["already quantised"]);
}

#[test]
fn bad_arguments_are_refused() {
    let scratch = with_files(|_| {});
    let cases = [
        ("--buckets 1000", "use 960 or 1024"),
        ("--buckets 0", "under the minimum"),
        ("--buckets -64", "not a whole number"),
        ("--buckets 64,,128", "not a whole number"),
        ("--buckets none", "at least one"),
        ("--buckets 65536", "limit of 32768"),
        ("--patches 1023", "use 1020 or 1024"),
        ("--keep-fp16 lm_head", "matches no projection"),
    ];
    cases.into_iter().for_each(|(flags, words)| refused(&scratch, 2, flags, &[words]));
    d3pack().args(["convert", "--size", "huge"]).exits(2).says("edge, lite, nano, mini");
}

#[test]
fn a_write_that_fails_half_way_leaves_the_old_bundle() {
    let scratch = with_files(|_| {});
    scratch.convert(SMALL).succeeds();
    let before = tree(&scratch.join(""));
    let again = scratch.convert(&format!("{SMALL} --force"));
    after_shell("ulimit -f 400", &again).exits(3).says("cannot write").says("free some space");
    assert_eq!(tree(&scratch.join("")), before);
}

#[test]
fn a_missing_or_wrong_python_environment_is_the_environments_fault() {
    let scratch = with_files(|_| {});
    scratch.convert(SMALL).env("D3PACK_PYTHON_ENV", scratch.checkpoint()).exits(3).says("has no coremltools");
    fs::create_dir(scratch.checkpoint().join("coremltools")).unwrap();
    fs::write(scratch.checkpoint().join("coremltools/__init__.py"), "__version__ = '8.3'").unwrap();
    scratch
        .convert(SMALL)
        .env("D3PACK_PYTHON_ENV", scratch.checkpoint())
        .exits(3)
        .says("coremltools 8.3, not 9.0");
    assert_eq!(names(&scratch.join("")), ["source"]);
}

#[test]
fn an_existing_bundle_is_replaced_only_by_force_and_only_by_a_whole_one() {
    let good = with_files(|_| {});
    good.convert(SMALL).succeeds();
    let before = tree(&good.join(""));
    good.convert(SMALL).exits(2).says("already exists").says("--force");
    with_value(DOWN, 0, f32::NAN).convert_to(good.bundle(), &format!("{SMALL} --force")).exits(2).says("NaN");
    good.convert_to(good.checkpoint(), &format!("{SMALL} --force")).exits(2).says("is not a bundle");
    assert_eq!(tree(&good.join("")), before);

    good.convert("--buckets 192 --patches none --check none --force").succeeds();
    assert_eq!(names(&good.join("")), ["bundle", "source"]);
    assert!(
        good.bundle().join("d3_E192.mlpackage").exists() && !good.bundle().join("d3_E128.mlpackage").exists()
    );
    good.d3pack("verify", "--check none").succeeds();
}

#[test]
fn a_weight_must_be_under_2_gib_in_fp16() {
    let demo = Checkpoint::open_folder(&d3pack_testkit::demo_dir().join("checkpoint")).unwrap();
    let plan = |heads| {
        let mut config = demo.config().clone();
        config.d3pack.text.num_attention_heads = heads;
        Plan::new(&config, &format::Recipe { buckets: vec![64], ..Default::default() })
    };
    // A head has 32 query rows and 32 gate rows of 64 values.
    plan((1 << 18) - 2).unwrap();
    let refusal = plan(1 << 18).unwrap_err().to_string();
    assert!(refusal.contains("q_proj") && refusal.contains("limit of 2 GiB"), "{refusal}");
}
