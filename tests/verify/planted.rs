//! Faults that no hash shows, since the entry is rewritten to match them.

use std::cell::RefCell;
use std::fs;

use d3pack_bundle::Cause;
use d3pack_mil::manifest::MODEL_FILE;
use d3pack_mil::proto::{Bound, Elements, Strings};
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use half::f16;
use serde_json::json;

use super::specimen::{
    FLAGS, Specimen, bind, find, function, halves, literal, with_edit, with_one_coarse_projection,
};

fn mlp(layer: usize) -> String {
    format!("language_model.layers.{layer}.mlp.up_proj.weight")
}

#[test]
fn two_layers_weights_swapped() {
    let specimen = Specimen::new();
    let first = RefCell::default();
    specimen.edit_tensor(&mlp(1), |_, values, scales| *first.borrow_mut() = [values, scales]);
    specimen.edit_tensor(&mlp(3), |bytes, values, scales| {
        for (ours, theirs) in [values, scales].into_iter().zip(first.borrow().clone()) {
            ours.zip(theirs).for_each(|(a, b)| bytes.swap(a, b));
        }
    });
    let finding = specimen.fails_for(Cause::Weights);
    assert_eq!((finding.subject, finding.layer), (mlp(1), Some(1)));
    let against_source = specimen.findings(&format!("--checkpoint {}", specimen.0.checkpoint().display()));
    assert_eq!([&against_source[0].subject, &against_source[1].subject], [&mlp(1), &mlp(3)]);
}

#[test]
fn two_layers_weights_swapped_by_the_graph() {
    let specimen = Specimen::new();
    specimen.edit_ops("d3_E448", |ops| {
        let [first, second] = [1, 3].map(|layer| mlp(layer).replace('.', "_"));
        let kind = "constexpr_blockwise_shift_scale";
        let taken = find(ops, kind, &first).inputs.clone();
        find(ops, kind, &first).inputs = std::mem::replace(&mut find(ops, kind, &second).inputs, taken);
    });
    assert_eq!(specimen.fails_for(Cause::Graph).layer, Some(1));
}

#[test]
fn one_tensors_scales_doubled() {
    let specimen = Specimen::new();
    specimen.edit_tensor(&mlp(2), |bytes, _, scales| {
        for scale in bytes[scales].as_chunks_mut().0 {
            *scale = f16::from_f32(2.0 * f16::from_le_bytes(*scale).to_f32()).to_le_bytes();
        }
    });
    assert_eq!(specimen.fails_for(Cause::Weights).layer, Some(2));
}

#[test]
fn the_padding_mask_dropped() {
    for graph in ["d3_E192", "d3_E448"] {
        let specimen = Specimen::new();
        specimen.edit_ops(graph, |ops| bind(find(ops, "mul", "start_"), "y", halves(&[], &[0.0])));
        let finding = specimen.fails_for(Cause::Graph);
        assert_eq!((finding.subject.as_str(), finding.layer), (graph, Some(2)));
    }
}

#[test]
fn a_causal_mask() {
    let causal = Scratch::with_checkpoint(
        &Recipe::named("uneven").with_decision_config(json!({"attention_mode": "causal"})),
    );
    causal.convert(&format!("{FLAGS} --check none")).succeeds();
    let specimen = Specimen::new();
    for file in ["d3_E192", "d3_E448"].map(|graph| format!("{graph}.mlpackage/{MODEL_FILE}")) {
        fs::copy(causal.bundle().join(&file), specimen.path(&file)).unwrap();
    }
    assert_eq!(specimen.fails_for(Cause::Graph).layer, Some(2));
    assert!(specimen.findings("--check quick").iter().all(|finding| finding.cause == Cause::Graph));
}

#[test]
fn an_error_only_in_the_last_chunk_of_the_largest_bucket() {
    let specimen = Specimen::new();
    specimen.edit_ops("d3_E448", |ops| {
        let states = &mut find(ops, "concat", "layer_1_").inputs.get_mut("values").unwrap().bindings;
        states[6] = states[5].clone();
    });
    let finding = specimen.fails_for(Cause::Graph);
    assert_eq!((finding.subject.as_str(), finding.layer), ("d3_E448", Some(1)));
    specimen.0.d3pack("verify", "--check quick").succeeds();
}

#[test]
fn the_other_gelu_in_the_tower() {
    for (scope, mode, layer) in [("layer_0_", "EXACT", Some(0)), ("end_", "TANH_APPROXIMATION", None)] {
        let specimen = Specimen::new();
        let mode = literal(2, &[], Elements::Strings(Strings { values: vec![mode.into()] }));
        specimen.edit_ops("vision_P320", |ops| bind(find(ops, "gelu", scope), "mode", mode));
        assert_eq!(specimen.fails_for(Cause::Graph).layer, layer);
    }
}

#[test]
fn embedding_rows_shifted_by_one() {
    let specimen = Specimen::new();
    specimen.edit("embeddings.f16", |bytes| bytes.rotate_left(2 * 80));
    assert!(specimen.fails_for(Cause::HostFiles).message.contains("embeddings.f16"));
}

#[test]
fn a_wrong_temperature() {
    let specimen = Specimen::new();
    specimen.edit_json("coreml_config.json", |config| config["temperature"] = json!(1.26));
    assert!(specimen.fails_for(Cause::HostFiles).message.contains("`temperature` is 1.26"));
}

#[test]
fn the_other_split_pattern() {
    let specimen = Specimen::new();
    let published: serde_json::Value =
        d3pack_base::files::read_json(&specimen.0.checkpoint().join("tokenizer.json")).unwrap();
    specimen.edit_json("tokenizer.json", |tokenizer| {
        tokenizer["pre_tokenizer"] = published["pre_tokenizer"].clone()
    });
    assert!(
        specimen
            .fails_for(Cause::HostFiles)
            .message
            .contains("other token ids than the source for the probe non-latin")
    );
}

#[test]
fn an_input_renamed() {
    let specimen = Specimen::new();
    specimen.edit_model("d3_E192", |model| {
        model.description.as_mut().unwrap().inputs[3].name = "valid".into();
        function(model).inputs[3].name = "valid".into();
    });
    specimen.edit_ops("d3_E192", |ops| {
        let bindings =
            ops.iter_mut().flat_map(|op| op.inputs.values_mut()).flat_map(|argument| &mut argument.bindings);
        bindings
            .filter(|binding| binding.bound == Some(Bound::Name("key_valid".into())))
            .for_each(|binding| binding.bound = Some(Bound::Name("valid".into())));
    });
    assert!(specimen.fails_for(Cause::FileFormat).message.contains("no input `valid` [d3manager]"));
}

#[test]
fn a_blob_offset_off_by_64() {
    let specimen = Specimen::new();
    specimen.edit_ops("d3_E448", |ops| {
        find(ops, "const", "language_model_norm")
            .attributes
            .get_mut("val")
            .unwrap()
            .blob
            .as_mut()
            .unwrap()
            .offset += 64;
    });
    assert!(specimen.fails_for(Cause::FileFormat).message.contains("not the start of a blob record"));
}

#[test]
fn an_undefined_name() {
    let specimen = Specimen::new();
    specimen.edit_ops("vision_P320", |ops| {
        bind(find(ops, "softmax", "layer_1_"), "x", Bound::Name("nothing".into()))
    });
    assert!(specimen.fails_for(Cause::FileFormat).message.contains("`nothing` is an undefined name"));
}

#[test]
fn a_recorded_answer_that_is_missing_or_not_a_number() {
    for probabilities in [json!([]), json!([null, 0.5])] {
        let specimen = Specimen::new();
        specimen.edit_json("checks/reference.json", |reference| {
            reference["answers"][1]["probabilities"] = probabilities
        });
        specimen.reseal();
        assert!(!specimen.findings("").is_empty());
    }
}

#[test]
fn weights_that_int8_cannot_hold_fail_the_conversion_until_they_are_exempted() {
    let scratch = with_one_coarse_projection();
    scratch
        .convert(FLAGS)
        .exits(1)
        .says("quantisation: ")
        .says("first in layer 1")
        .says("--keep-fp16 auto")
        .says("was not written");
    assert_eq!(fs::read_dir(scratch.join("")).unwrap().count(), 1);

    scratch.convert(&format!("{FLAGS} --keep-failed")).exits(1).says("kept for study");
    assert!(!scratch.bundle().exists());
    d3pack_testkit::cli::d3pack()
        .args(["verify", "--check", "none"])
        .arg(scratch.join("bundle.failed"))
        .exits(1)
        .says("kept only for study");

    scratch.convert(&format!("{FLAGS} --keep-fp16 layers.1.*down_proj")).succeeds();
    assert_eq!(
        d3pack_registry::format::Entry::read(&scratch.bundle()).unwrap().0.recipe.keep_fp16,
        ["layers.1.*down_proj"]
    );
}

#[test]
fn a_model_that_overflows_fp16_is_told_from_a_wrong_graph() {
    let scratch = with_edit(|tensor| {
        if tensor.name.starts_with("language_model.layers.3.mlp.") {
            tensor.values.iter_mut().for_each(|value| *value *= 256.0);
        }
        true
    });
    let report = &scratch.convert(&format!("{FLAGS} --weights fp16 --json")).exits(1).json()["report"];
    assert_eq!(
        (&report["findings"][0]["cause"], &report["findings"][0]["layer"]),
        (&json!("fp16"), &json!(3)),
        "{report}"
    );
}

#[test]
fn an_overflow_only_in_the_padding() {
    let config = Recipe::named("uneven").config;
    let pad = config["text_config"]["eos_token_id"].as_u64().unwrap() as usize;
    // Only padding brings a value in channel 0 to the first MLP, which squares it.
    let scratch = with_edit(|tensor| {
        match tensor.name.trim_start_matches("language_model.") {
            "embed_tokens.weight" => {
                tensor.values.iter_mut().step_by(80).for_each(|value| *value = 0.0);
                tensor.values[pad * 80] = 1.0;
            }
            "layers.0.linear_attn.out_proj.weight" => tensor.values.fill(0.0),
            "layers.0.mlp.gate_proj.weight" | "layers.0.mlp.up_proj.weight" => tensor.values[0] = 2048.0,
            _ => {}
        }
        true
    });
    let report = &scratch.convert(&format!("{FLAGS} --weights fp16 --json")).exits(1).json()["report"];
    let finding = &report["findings"][0];
    assert_eq!((&finding["cause"], &finding["layer"]), (&json!("fp16"), &json!(0)), "{report}");
    assert!(finding["message"].as_str().unwrap().ends_with("a tensor overflows"), "{finding}");
}
