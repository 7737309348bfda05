//! `d3run bench` on the demo bundle. Nothing here depends on how long a run takes.

use std::fs;

use d3pack_base::files;
use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::demo_dir;
use serde_json::{Value, json};

fn rows(report: &Value) -> Vec<String> {
    let row = |row: &Value| {
        ["backend", "size", "unit", "graph"].map(|key| row[key].to_string()).join(" ").replace('"', "")
    };
    report["measurements"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn each_backend_is_measured_on_each_bucket_or_length() {
    let scratch = Scratch::with_demo_bundle("--buckets 128,256 --patches 320 --check none");
    let report = scratch.d3run("bench", "--backend native,mil --runs 2 --json").succeeds().json();
    let buckets = ["128 tokens d3_E128", "256 tokens d3_E256", "320 patches vision_P320"];
    assert_eq!(
        rows(&report),
        ["native", "mil"].map(|backend| buckets.map(|rest| format!("{backend} {rest}"))).concat()
    );
    let entry: Value = files::read_json(&scratch.bundle().join("registry.json")).unwrap();
    for row in report["measurements"].as_array().unwrap() {
        let figure = |key: &str| row[key].as_f64().unwrap();
        assert!(0.0 < figure("fastest_seconds") && figure("fastest_seconds") <= figure("median_seconds"));
        // Wrong by a factor of 1024 either way, it would fall outside.
        assert!((2e6..1e9).contains(&figure("peak_resident_bytes")), "{row}");
        let graph = &entry["memory"]["graphs"][row["graph"].as_str().unwrap()];
        assert_eq!(figure("estimated_bytes"), graph["minimum_bytes"].as_f64().unwrap());
    }

    let report = scratch.d3run("bench", "--backend mil --tokens 128,129 --runs 1 --json").succeeds().json();
    assert_eq!(rows(&report), ["mil 128 tokens d3_E128", "mil 129 tokens d3_E256"]);
    scratch.d3run("bench", "--backend native --tokens 9").succeeds().says("peak memory").says("9 tokens");
    scratch.d3run("bench", "--tokens 257").exits(2).says("257 tokens fit none").says("128, 256");
    scratch.d3run("bench", "--runs 0").exits(2).says("--requests");
    if !cfg!(target_vendor = "apple") {
        scratch
            .d3run("bench", "--backend coreml")
            .exits(3)
            .says("only on Apple systems")
            .says("--backend native");
    }
}

#[test]
fn padding_is_reported_with_buckets_that_fit_the_prompts() {
    let scratch = Scratch::with_demo_bundle("--buckets 512 --patches 320 --check none");
    let requests = fs::read_to_string(demo_dir().join("requests.jsonl")).unwrap();
    let path = scratch.join("requests.jsonl");
    let first = requests.lines().next().unwrap();
    fs::write(&path, first).unwrap();
    let length = scratch.d3run("tokens", "").arg(&path).succeeds().json()["team"].as_array().unwrap().len();
    fs::write(&path, format!("{first}\nnot a request\n{first}\n")).unwrap();

    let bench = |flags| scratch.d3run("bench", flags).arg("--requests").arg(&path).succeeds();
    let padding = bench("--runs 0 --json").says("line 2").json()["padding"].take();
    assert_eq!((&padding["prompts"], &padding["skipped"]), (&json!(2), &json!(1)));
    let snug = length.next_multiple_of(64);
    assert_eq!(padding["suggested"].as_array().unwrap().len(), 1);
    for (list, buckets) in [(&padding["current"], vec![512]), (&padding["suggested"][0], vec![snug, 512])] {
        // Work grows faster than the length, and more slowly than its square.
        let used = 1.0 - list["padding_share"].as_f64().unwrap();
        let filled = length as f64 / buckets[0] as f64;
        assert!(list["buckets"] == json!(buckets) && (filled * filled..=filled).contains(&used), "{list}");
    }
    bench("--runs 0").says(&format!("{snug},512"));
    let mut sheet = scratch.d3run("bench", "--runs 0 --json --requests");
    sheet.arg(demo_dir().join("tickets.csv")).exits(2).says("`--questions FILE`");
    let found = sheet.arg("--questions").arg(demo_dir().join("questions.json")).succeeds().json();
    assert_eq!(found["padding"]["prompts"], 40);
    fs::write(&path, "").unwrap();
    scratch.d3run("bench", "--requests").arg(&path).exits(2).says("no question");
}
