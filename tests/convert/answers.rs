//! Converted graphs against what Transformers answered with the same checkpoints.

use std::fs;

use d3pack_mil::{Executor, Input};
use d3pack_registry::layout::Graph;
use d3pack_runtime::lab::{Lab, Rounding, Stimulus, Watch};
use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::{Recipe, Requests, vision_fixture};
use safetensors::SafeTensors;

use super::support::probabilities;

/// The fixtures have prompts of exactly 128 and 256 tokens, and one of 129.
const BUCKETS: &str = "--buckets 128,256,1024,1792 --patches 256,320 --check none";

fn largest_difference(scratch: &Scratch, recipe: &str, requests: Requests, flags: &str) -> f64 {
    let responses = scratch.d3run("ask", flags).arg(requests.path()).succeeds().json_lines();
    let expected = requests.expected(recipe);
    assert_eq!(responses.len(), expected.len());
    let distances = responses.iter().zip(&expected).flat_map(|(response, expected)| {
        assert_eq!(
            response["usage"]["input_tokens"],
            expected.iter().map(|question| question.tokens).sum::<usize>()
        );
        expected
            .iter()
            .map(|question| question.distance(&probabilities(&response["answers"][&question.question])))
    });
    let largest = distances.inspect(|distance| assert!(distance.is_finite())).fold(0.0, f64::max);
    println!("{recipe} {requests:?} {flags}: {largest:.1e}");
    largest
}

fn check(recipe: &str, weights: &str, limits: &[(&str, f64)]) {
    let scratch = Scratch::with_checkpoint(&Recipe::named(recipe));
    scratch.convert(&format!("{BUCKETS} --weights {weights}")).succeeds();
    for requests in [Requests::Text, Requests::Media] {
        for &(flags, limit) in limits {
            assert!(
                largest_difference(&scratch, recipe, requests, flags) <= limit,
                "{recipe} {requests:?} {flags}"
            );
        }
    }
}

// A wrong mask moves these answers by 0.05 or more.
const WIRING: [(&str, f64); 3] =
    [("--backend mil --precision fp32", 1e-4), ("--backend mil", 0.005), ("--backend native", 1e-4)];

#[test]
fn uneven_heads_and_irregular_layers_match() {
    check("uneven", "fp16", &WIRING);
}

#[test]
fn causal_attention_and_a_linear_last_layer_match() {
    check("causal", "fp16", &WIRING);
}

#[test]
fn int8_weights_cost_no_more_than_they_do_in_transformers() {
    // Rounding the same weights moves Transformers' own answers by 0.005.
    check("uneven", "int8", &[("--backend mil", 0.012), ("--backend native", 0.012)]);
}

#[test]
fn some_fixture_prompts_exactly_fill_a_bucket() {
    let lengths: Vec<_> =
        Requests::Text.expected("uneven").into_iter().flatten().map(|question| question.tokens).collect();
    assert!([128, 129, 256].iter().all(|length| lengths.contains(length)), "{lengths:?}");
}

#[test]
fn harsh_checkpoints_match_in_strict_fp16_with_subnormals_kept_and_flushed() {
    for name in ["outliers", "fast-decay", "equal-keys", "tiny-outputs"] {
        let scratch = Scratch::with_checkpoint(&Recipe::named(name));
        scratch.convert("--buckets 1792 --weights fp16 --check none").succeeds();
        let mut lab = Lab::of_bundle(&scratch.opened()).unwrap();
        let printed = scratch.d3run("tokens", "").arg(Requests::Text.path()).succeeds().json_lines();
        let mut prompts: Vec<_> = (printed.iter().zip(Requests::Text.expected(name)))
            .flat_map(|(ids, expected)| {
                expected.into_iter().map(|question| {
                    (serde_json::from_value::<Vec<u32>>(ids[&question.question].clone()).unwrap(), question)
                })
            })
            .filter(|(_, question)| question.probabilities.len() > 1)
            .collect();
        prompts.sort_by_key(|(ids, _)| ids.len());
        // The shortest prompt has the most padding, and the two longest the most chunks.
        prompts.drain(2..prompts.len() - 2);
        for rounding in [Rounding::Half, Rounding::HalfFlushed] {
            let mut largest: f64 = 0.0;
            for (ids, expected) in &prompts {
                let trace = lab
                    .run_graph(Graph::Text(1792), rounding, &Stimulus::Tokens(ids.clone()), Watch::Sample)
                    .unwrap();
                assert!(trace.largest_fp16.iter().all(|value| value.is_finite()), "{name} overflows");
                let distance =
                    expected.distance(&lab.probabilities(&trace.output, expected.probabilities.len()));
                assert!(distance <= 0.01, "{name}, {} tokens, {rounding:?}: {distance}", ids.len());
                largest = largest.max(distance);
            }
            println!("{name} {rounding:?}: {largest:.1e}");
        }
    }
}

#[test]
fn skimming_the_padding_changes_no_answer_and_hides_no_large_value() {
    for name in ["uneven", "causal", "outliers"] {
        let scratch = Scratch::with_checkpoint(&Recipe::named(name));
        scratch.convert("--buckets 1024 --check none").succeeds();
        let mut lab = Lab::of_bundle(&scratch.opened()).unwrap();
        let prompt = Stimulus::Tokens((20..120).collect());
        let skim = |integer_products| Watch::Skim { integer_products };
        let [exact, skimmed, screened] = [Watch::Sample, skim(false), skim(true)]
            .map(|watch| lab.run_graph(Graph::Text(1024), Rounding::Half, &prompt, watch).unwrap());
        assert_eq!(skimmed.output, exact.output, "{name}");
        let error = d3pack_base::Gap::of_rows(&exact.output, &screened.output, exact.output.len());
        assert!(error.0 > 0.0 && error.0 < 0.01, "{name}: {error}");
        for found in [skimmed, screened] {
            assert_eq!(found.largest_fp16.len(), exact.largest_fp16.len());
            for (found, exact) in found.largest_fp16.iter().zip(&exact.largest_fp16) {
                assert!((found / exact - 1.0).abs() < 0.05, "{name}: {found} beside {exact}");
            }
        }
    }
}

/// At 6,000 patches the queries are cut into slices.
#[test]
fn the_tower_ignores_its_padding() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    scratch.convert("--buckets 64 --patches 24,40,6000 --check none").succeeds();
    let file = fs::read(vision_fixture()).unwrap();
    let recorded = SafeTensors::deserialize(&file).unwrap();
    let tensor = |name| {
        let view = recorded.tensor(name).unwrap();
        (
            view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect::<Vec<_>>(),
            view.shape()[1],
        )
    };
    for patches in [24, 40, 6000] {
        let rows = ["patches", "pos_embeds", "cos", "sin"].map(|name| {
            let (mut values, width) = tensor(name);
            values.resize(patches * width, 0.0);
            (name, vec![patches, width], values)
        });
        let mask =
            (0..patches).map(|key| if key < 24 { 0.0 } else { -1e4 }).collect::<Vec<_>>().repeat(patches);
        let mut feeds: Vec<_> =
            rows.into_iter().chain([("mask", vec![1, 1, patches, patches], mask)]).collect();
        let inputs = feeds
            .iter_mut()
            .map(|(name, shape, values)| Input { name, shape, values: std::mem::take(values) })
            .collect();
        let executor = Executor::open(&scratch.bundle().join(Graph::Vision(patches).package())).unwrap();
        let found = executor.run(inputs, "tokens", Rounding::Half, None).unwrap();
        assert_eq!(found.len(), patches / 4 * 80);
        assert!(
            tensor("tokens").0.iter().zip(found).all(|(expected, found)| (expected - found).abs() < 1e-4),
            "{patches} patches"
        );
    }
}

#[test]
fn a_prompt_beyond_the_largest_bucket_is_refused_and_not_cut() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    scratch.convert("--buckets 128 --patches none --check none").succeeds();
    let responses = scratch
        .d3run("ask", "--backend mil")
        .arg(Requests::Text.path())
        .succeeds()
        .says("a question was not answered")
        .json_lines();
    for (response, expected) in responses.iter().zip(Requests::Text.expected("uneven")) {
        for question in expected {
            let answer = &response["answers"][&question.question];
            assert_eq!(
                answer["error"] == "max_length_exceeded",
                question.tokens > 128,
                "{} tokens: {answer}",
                question.tokens
            );
        }
    }
}

#[test]
fn the_bundled_host_answers_and_links_no_python() {
    let scratch = Scratch::with_demo_bundle("--buckets 128 --patches none --check none");
    let host = scratch.bundle().join(format!("bin/{}/d3run", d3pack::TARGET));
    let mut ask = std::process::Command::new(&host);
    ask.env_clear()
        .args(["ask", "--backend", "mil"])
        .arg(scratch.bundle())
        .arg(d3pack_testkit::demo_dir().join("requests.jsonl"));
    assert_eq!(ask.succeeds().json_lines()[0]["answers"]["team"]["choice"], "billing");
    assert!(!fs::read(host).unwrap().windows(9).any(|bytes| bytes == b"libpython"));
}
