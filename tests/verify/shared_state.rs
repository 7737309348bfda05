//! Graphs that answer several questions from one read of the state.

use d3pack_bundle::Cause;
use d3pack_testkit::Recipe;
use serde_json::json;

use super::honest::passes_in_full;
use super::specimen::{Specimen, bind, find, halves};

fn sharing(recipe: Recipe, mode: &str) -> Recipe {
    recipe.with_decision_config(json!({"attention_mode": mode}))
}

#[test]
fn seeded_and_harsh_checkpoints_pass() {
    for seed in 0..6 {
        let recipe = sharing(Recipe::random(seed), ["prefix_bidir", "prefix_causal"][seed as usize % 2]);
        passes_in_full(
            &format!("seed {seed}"),
            &recipe,
            &format!("--buckets {},512 --patches none", 64 << (seed % 3)),
        );
    }
    for name in ["outliers", "fast-decay", "equal-keys", "tiny-outputs"] {
        passes_in_full(name, &sharing(Recipe::named(name), "prefix_bidir"), "--buckets 768");
    }
}

#[test]
fn each_cut_wire_is_blamed_on_the_graph_and_its_layer() {
    let good = Specimen::of(&sharing(Recipe::named("uneven"), "prefix_causal"));
    let zero = || halves(&[], &[0.0]);
    let one = || halves(&[], &[1.0]);
    // The operation, by its type and its number in the graph's start; a parameter; the layer that goes wrong.
    for (what, kind, name, parameter, value, layer) in [
        ("questions see each other", "mul", "start_mul_10", "y", zero(), 2),
        ("the state sees its future", "mul", "start_mul_17", "y", zero(), 2),
        ("padding writes", "clip", "start_clip_29", "alpha", one(), 0),
        ("the convolution never rewinds", "mul", "start_mul_33", "x", zero(), 0),
        ("the delta rule never forgets", "mul", "start_mul_37", "y", zero(), 0),
    ] {
        let specimen = good.copy();
        specimen.edit_ops("d3_E448", |ops| bind(find(ops, kind, name), parameter, value));
        assert_eq!(specimen.fails_for(Cause::Graph).layer, Some(layer), "{what}");
    }

    good.edit("coreml_config.json", |file| {
        *file = String::from_utf8_lossy(file).replace("d3run_text_buckets", "text_buckets").into_bytes();
    });
    assert!(good.fails_for(Cause::HostFiles).message.contains("`D3Manager` would load it"));
}
