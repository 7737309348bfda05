//! Bundles that read their state once, against Transformers reading it with every question.

use std::fs;

use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::{Gaps, Recipe, SharedState};
use serde_json::{Value, json};

use super::support::probabilities;

/// `prefix-causal` has a prompt of exactly 512 tokens.
const BUCKETS: &str = "--buckets 256,512 --patches 320 --check none";
// A wrong mask moves these answers by more than 0.001, even one that is out by a single token.
const WIRING: [(&str, f64); 3] =
    [("--backend mil --precision fp32", 1e-4), ("--backend mil", 0.005), ("--backend native", 1e-4)];

fn check(recipe: &str, flags: &str, limits: &[(&str, f64)]) -> Scratch {
    let scratch = Scratch::with_checkpoint(&Recipe::named(recipe));
    let recording = SharedState::of(recipe);
    scratch.convert(flags).succeeds();
    for &(flags, limit) in limits {
        let gaps =
            recording.gaps(&scratch.d3run("ask", flags).arg(&recording.requests).succeeds().json_lines());
        println!("{recipe} {flags}: {gaps:?}");
        let Gaps { probability, edge, confidence } = gaps;
        // A confidence counts samples, so it moves in steps.
        assert!(probability <= limit && edge <= limit && confidence <= 0.01, "{recipe} {flags}: {gaps:?}");
    }
    scratch
}

/// The most that one question's probabilities move when the questions before it change, on each backend.
fn moves_with_company(scratch: &Scratch) -> [f64; 2] {
    let team = json!({"type": "choice", "instructions": "Which team?", "criteria": {"billing": null, "login": null}});
    let noul = |text: &str| json!({"type": "noul", "instructions": text});
    let companies: [Vec<Value>; 3] = [
        vec![noul("Is it urgent?")],
        vec![noul(&"Was the parcel late? ".repeat(9))],
        (0..8).map(|number| noul(&format!("Is it box {number}?"))).collect(),
    ];
    let requests = companies.map(|others| {
        let mut questions: Value = (0..).map(|id: usize| id.to_string()).zip(others).collect();
        questions["team"] = team.clone();
        format!("{}\n", json!({"state": "I was charged twice.", "questions": questions}))
    });
    let path = scratch.join("companies.jsonl");
    fs::write(&path, requests.concat()).unwrap();
    ["--backend native", "--backend mil --precision fp32"].map(|flags| {
        let responses = scratch.d3run("ask", flags).arg(&path).succeeds().json_lines();
        let found: Vec<_> =
            responses.iter().map(|response| probabilities(&response["answers"]["team"])[0]).collect();
        found.iter().map(|other| (other - found[0]).abs()).fold(0.0, f64::max)
    })
}

#[test]
fn turbo_matches_and_its_questions_ignore_each_other() {
    let scratch = check("turbo", &format!("{BUCKETS} --weights fp16"), &WIRING);
    let moves = moves_with_company(&scratch);
    println!("turbo, by company: {moves:?}");
    assert!(moves.iter().all(|&moved| moved < 1e-5), "{moves:?}");
    let requests = SharedState::of("turbo").requests;
    scratch.d3run("bench", "--runs 0 --requests").arg(requests).exits(2).says("share a call");
    let cases = scratch.join("cases.jsonl");
    fs::write(&cases, r#"{"questions": {"q": {"type": "track", "instructions": "it"}}, "gold": {"q": 1}}"#)
        .unwrap();
    scratch.d3pack("eval", "").arg(cases).exits(2).says(r#""q" is a "track""#);
}

#[test]
fn ultra_matches_and_its_header_ties_its_questions_together() {
    let scratch = check("ultra", &format!("{BUCKETS} --weights fp16"), &WIRING);
    let moves = moves_with_company(&scratch);
    println!("ultra, by company: {moves:?}");
    assert!(moves.iter().all(|&moved| moved > 0.005), "{moves:?}");
    scratch.d3run("ask", "--permutation-averaging -").exits(2).says("cannot be reversed");
}

#[test]
fn a_causal_state_matches() {
    check("prefix-causal", &format!("{BUCKETS} --weights fp16"), &WIRING);
}

#[test]
fn confident_boxes_match() {
    // Its temperature magnifies fp16's rounding, which the other recipes hold to its limit.
    check("sharp-boxes", &format!("{BUCKETS} --weights fp16"), &[WIRING[0], WIRING[2]]);
}

#[test]
fn int8_weights_stay_close() {
    check("prefix-causal", BUCKETS, &[("--backend mil", 0.02), ("--backend native", 0.02)]);
}
