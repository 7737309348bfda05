//! Honest bundles pass.

use d3pack_base::Gap;
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use d3pack_verify::{Outcome, Report};
use serde_json::json;

use super::specimen::Specimen;

pub fn passes_in_full(name: &str, recipe: &Recipe, flags: &str) {
    let printed =
        Scratch::with_checkpoint(recipe).convert(&format!("{flags} --check full --json")).succeeds().json();
    let parity = serde_json::from_value::<Report>(printed["report"].clone()).unwrap().parity.unwrap();
    let error = |is_exact| {
        Gap::largest(
            parity.graphs.iter().filter(|run| (run.precision == "fp32") == is_exact).map(|run| run.error),
        )
    };
    let moved = Gap::largest(parity.graphs.iter().filter_map(|run| run.probability_difference));
    println!(
        "{name}: answers {}, fp32 {}, fp16 {} and {moved}",
        parity.source.unwrap().largest_difference,
        error(true),
        error(false)
    );
}

#[test]
fn twenty_seeded_checkpoints_of_varied_shapes() {
    for seed in 0..20 {
        let weights = if seed % 4 == 3 { "fp16" } else { "int8" };
        let flags =
            format!("--buckets {},320 --patches {} --weights {weights}", 64 << (seed % 3), 64 + 12 * seed);
        passes_in_full(&format!("seed {seed}"), &Recipe::random(seed), &flags);
    }
}

#[test]
fn harsh_checkpoints() {
    for name in ["outliers", "fast-decay", "equal-keys", "tiny-outputs"] {
        passes_in_full(name, &Recipe::named(name), "--buckets 1536");
    }
}

/// With this many heads, the scores of 1,536 tokens are computed in two slices.
#[test]
fn attention_in_slices() {
    let text = json!({"num_hidden_layers": 2, "layer_types": ["full_attention", "linear_attention"], "num_attention_heads": 60, "head_dim": 16});
    let recipe = Recipe::named("uneven")
        .with_config(json!({"text_config": text}))
        .with_decision_config(json!({"attention_mode": "causal"}));
    passes_in_full("slices", &recipe, "--buckets 1536 --patches none");
}

#[test]
fn a_bundle_is_replayed_alone_and_says_what_it_skipped() {
    let specimen = Specimen::new();
    std::fs::remove_dir_all(specimen.0.checkpoint()).unwrap();
    let report: Report =
        serde_json::from_value(specimen.0.d3run("verify", "--check full --json").succeeds().json()).unwrap();
    let outcome = |name: &str| report.steps.iter().find(|step| step.name == name).map(|step| step.outcome);
    assert_eq!(
        ["weights", "answers", "d3_E192", "d3_E448", "vision_P320"].map(outcome),
        [Some(Outcome::Passed); 5]
    );
    assert_eq!(outcome("upstream's answers"), Some(Outcome::Skipped));
    assert_eq!(
        outcome("Core ML"),
        Some(if cfg!(target_vendor = "apple") { Outcome::Passed } else { Outcome::Skipped })
    );
    let parity = report.parity.unwrap();
    assert_eq!((parity.source.unwrap().questions.len(), parity.graphs[1].largest_fp16.len()), (18, 5));
}
