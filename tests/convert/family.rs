//! The family at full size, as far as that needs no weights.

use std::fs;
use std::path::Path;

use d3pack_testkit::cli::{Run, Scratch, d3pack};
use serde_json::{Map, Value};

use crate::support::read_json;

fn plan(flags: &str) -> Vec<Value> {
    d3pack().args(["convert", "--dry-run", "--json"]).args(flags.split(' ')).succeeds().json_lines()
}

#[test]
fn the_listed_memory_is_that_of_the_graphs() {
    // The largest graph of each kind decides it.
    let plans = plan("--size edge,lite,nano,mini,flash,d3,turbo,ultra --buckets 4096 --patches 6400");
    let needs: Map<_, _> = plans
        .iter()
        .map(|plan| (plan["name"].as_str().unwrap().into(), plan["memory"]["d3run"].clone()))
        .collect();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/commands/family-memory.json");
    if std::env::var_os("D3PACK_UPDATE").is_some() {
        fs::write(&stored, d3pack_base::files::json_bytes(&needs)).unwrap();
    }
    assert_eq!(read_json(&stored), Value::Object(needs), "run this test with D3PACK_UPDATE=1");
}

#[test]
fn list_shows_all_eight_beside_upstreams_minimum() {
    let table = d3pack().arg("list").succeeds().stdout;
    let row = |size: &str| {
        table.lines().find(|line| line.split(' ').next() == Some(size)).unwrap_or_else(|| panic!("{table}"))
    };
    assert!(
        ["4.54B", "a475367de0d8", "9.09 GB", "GB Mac", "16 GiB"]
            .iter()
            .all(|cell| row("mini").contains(cell)),
        "{table}"
    );
    assert!(row("turbo").contains("GB Mac"), "{table}");
    assert_eq!(d3pack().args(["list", "--json"]).succeeds().json().as_array().unwrap().len(), 8);
}

#[test]
fn mini_is_under_its_size_targets() {
    let distinct = |buckets: &str| {
        plan(&format!("--size mini --buckets {buckets} --patches 1024"))[0]["distinct_bytes"]
            .as_u64()
            .unwrap()
    };
    let (one, two) = (distinct("64"), distinct("64,4096"));
    assert!(two < 6_390_000_000 && two - one < 5_000_000, "{one} and {two}");
}

#[test]
fn a_dry_run_predicts_the_bundle_and_writes_nothing() {
    let scratch = Scratch::empty();
    let run = |flags: &[&str]| {
        d3pack()
            .args(["convert", "--size", "demo", "--json", "--check", "none"])
            .args(flags)
            .current_dir(scratch.join(""))
            .succeeds()
            .json()
    };
    let planned = run(&["--dry-run"]);
    assert!(!scratch.join("dist").exists());
    let made = run(&[]);
    assert_eq!(planned["memory"], made["memory"]);
    for size in ["distinct_bytes", "copied_bytes"] {
        assert!(
            (planned[size].as_f64().unwrap() / made[size].as_f64().unwrap() - 1.0).abs() < 0.01,
            "{size}"
        );
    }
}
