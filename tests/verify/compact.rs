//! The checks on calibrated, 4-bit and compact bundles.

use std::ops::Range;

use d3pack_bundle::Cause;
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use serde_json::json;

use super::honest::passes_in_full;
use super::specimen::{FLAGS, Specimen, bind, find, halves};

#[test]
fn seeded_and_harsh_checkpoints_pass_packed() {
    for (seed, mode) in
        (0..8).zip(["causal", "prefix_bidir", "noncausal_full_attention", "prefix_causal"].iter().cycle())
    {
        let recipe = Recipe::random(seed).with_decision_config(json!({"attention_mode": mode}));
        passes_in_full(
            mode,
            &recipe,
            &format!("--layout compact --buckets {},576 --patches 64", 64 << (seed % 3)),
        );
    }
    for name in ["fast-decay", "equal-keys"] {
        passes_in_full(name, &Recipe::named(name), "--layout compact --buckets 768 --calibrate builtin");
    }
}

#[test]
fn damage_to_each_new_encoding_is_found_with_and_without_the_source() {
    type Damage = fn(&mut Vec<u8>, Range<usize>, Range<usize>);
    let good =
        Specimen::with_flags(&Recipe::in_blocks(), &format!("{FLAGS} --layout compact --weights int4"));
    let int4 = "language_model.layers.1.mlp.up_proj.weight";
    let int8 = "language_model.layers.1.linear_attn.out_proj.weight";
    let cases: [(&str, Cause, Damage); 7] = [
        (int4, Cause::Weights, |bytes, values, _| {
            bytes[values].iter_mut().take(40).for_each(|byte| *byte = byte.rotate_left(4))
        }),
        (int4, Cause::Weights, |bytes, values, _| bytes[values.start + 7] ^= 0x80),
        (int4, Cause::Weights, |bytes, _, scales| bytes[scales.end - 2] ^= 1),
        (int8, Cause::Weights, |bytes, values, _| bytes[values.start + 7] ^= 0x20),
        (int8, Cause::Weights, |bytes, values, _| bytes[values].rotate_left(1)),
        ("visual.blocks.0.attn.qkv.weight", Cause::Weights, |bytes, values, _| {
            bytes[values.start + 1] ^= 0x80
        }),
        ("language_model.embed_tokens.weight", Cause::HostFiles, |bytes, _, scales| {
            bytes[scales].rotate_left(2)
        }),
    ];
    for (tensor, cause, damage) in cases {
        let specimen = good.copy();
        specimen.edit_tensor(tensor, damage);
        specimen.reseal();
        for flags in [String::new(), format!("--checkpoint {}", specimen.0.checkpoint().display())] {
            let finding = specimen.findings(&flags).remove(0);
            assert_eq!((finding.cause, finding.subject.as_str()), (cause, tensor));
        }
    }
    for (pointer, value, cause) in [
        ("/format_version", json!(1), "belongs to 2"),
        ("/recipe/layout", json!("d3manager"), "its layout is"),
    ] {
        let specimen = good.copy();
        specimen.edit_json("registry.json", |entry| *entry.pointer_mut(pointer).unwrap() = value);
        specimen.reseal();
        assert!(specimen.findings("--check none")[0].message.contains(cause));
    }
}

#[test]
fn a_leak_between_prompts_is_blamed_on_the_graph_even_by_the_quick_check() {
    let good =
        Specimen::with_flags(&Recipe::named("uneven"), "--buckets 448 --patches none --layout compact");
    for (what, kind, name, parameter, value, layer) in [
        ("attention", "clip", "start_clip_5", "alpha", halves(&[], &[0.0]), 2),
        ("the convolution", "clip", "start_clip_17", "alpha", halves(&[], &[1.0]), 0),
        ("the scan", "reshape", "start_reshape_18", "x", halves(&[7], &[1.0; 7]), 0),
    ] {
        let specimen = good.copy();
        specimen.edit_ops("d3_E448", |ops| bind(find(ops, kind, name), parameter, value));
        specimen.reseal();
        let finding = specimen.findings("--check quick").remove(0);
        assert_eq!((finding.cause, finding.layer), (Cause::Graph, Some(layer)), "{what}");
    }
}

#[test]
fn int4_meets_a_tolerance_with_some_projections_in_fp16_and_reproduces() {
    let scratch = Scratch::with_checkpoint(&Recipe::in_blocks());
    let flags = "--buckets 448 --patches none --weights int4 --tolerance 0.006";
    scratch.convert(flags).exits(1).says("--keep-fp16 auto");
    scratch.convert(&format!("{flags} --keep-fp16 auto")).succeeds().says("to int4");
    scratch.d3pack("reproduce", "--checkpoint").arg(scratch.checkpoint()).succeeds();
}

/// This recipe's huge channels start in its embeddings, where one scale for a row leaves nothing of the others.
#[test]
fn embeddings_that_int8_cannot_hold_are_refused_with_a_way_out() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("outliers"));
    scratch.convert("--buckets 768 --layout compact --weights fp16").exits(1).says("`--layout d3manager`");
    scratch.convert("--buckets 768 --layout d3manager --weights fp16").succeeds();
}
