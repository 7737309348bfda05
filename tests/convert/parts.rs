//! A text model split by layers.

use std::fs;

use d3pack_testkit::cli::{Run, Scratch, d3run};
use d3pack_testkit::{Recipe, Requests};
use serde_json::json;

use super::support::{names, read_json};

const FLAGS: &str = "--buckets 192,448 --patches none";

#[test]
fn a_split_bundle_answers_exactly_as_the_whole_one() {
    // With one layer each, some parts have no attention and some no DeltaNet.
    for (mode, part_size, parts) in [
        ("noncausal_full_attention", "1KB", 5),
        ("causal", "170KB", 3),
        ("prefix_bidir", "1KB", 5),
        ("prefix_causal", "170KB", 3),
    ] {
        let recipe = Recipe::named("uneven").with_decision_config(json!({"attention_mode": mode}));
        let scratch = Scratch::with_checkpoint(&recipe);
        scratch.convert(&format!("{FLAGS} --part-size {part_size} --check full")).succeeds();
        scratch.convert_to(scratch.join("whole"), &format!("{FLAGS} --check none")).succeeds();
        let packages = names(&scratch.bundle()).into_iter().filter(|name| name.starts_with("d3_E448"));
        let expected = (1..=parts).map(|part| format!("d3_E448_part{part}of{parts}.mlpackage"));
        assert_eq!(packages.collect::<Vec<_>>(), expected.collect::<Vec<_>>());

        let requests = scratch.join("requests.jsonl");
        fs::write(&requests, &Requests::Text.lines()[0]).unwrap();
        for backend in ["mil", "native"] {
            let [split, whole] = [scratch.bundle(), scratch.join("whole")].map(|bundle| {
                d3run().args(["ask", "--backend", backend]).arg(bundle).arg(&requests).succeeds().json()
            });
            assert_eq!(split, whole, "{mode} on {backend}");
        }
    }
}

#[test]
fn a_split_bundle_is_reproduced_and_described_but_hidden_from_d3manager() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    scratch.convert("--buckets 192,448 --patches 64 --part-size 170KB --check none").succeeds();
    let entry = read_json(&scratch.bundle().join("registry.json"));
    let weights = entry["files"].as_object().unwrap().iter().filter(|(path, _)| path.contains("_part"));
    assert!(weights.map(|(_, file)| file["bytes"].as_u64().unwrap()).max().unwrap() <= 170 << 10);
    assert!(entry["memory"]["d3manager"].is_null());
    scratch.d3pack("reproduce", "--checkpoint").arg(scratch.checkpoint()).succeeds();
    scratch.d3pack("inspect", "").succeeds().says("d3_E192_part3of3");
    let bench = scratch.d3run("bench", "--backend mil --runs 1 --json").succeeds().json();
    let rows = bench["measurements"].as_array().unwrap();
    assert!(rows.iter().map(|row| &row["graph"]).eq(["d3_E192", "d3_E448", "vision_P64"]), "{bench}");
    assert_eq!(rows[1]["estimated_bytes"], entry["memory"]["d3run"]["minimum_bytes"]);
    let card = fs::read_to_string(scratch.bundle().join("README.md")).unwrap();
    assert!(card.contains("d3_E448_part2of3") && card.contains("cannot load this bundle"), "{card}");
    let config = read_json(&scratch.bundle().join("coreml_config.json"));
    assert_eq!((config.get("text_buckets"), &config["d3run_text_buckets"]), (None, &json!([192, 448])));
}
