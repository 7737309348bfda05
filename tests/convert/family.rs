//! The family at full size, as far as that needs no weights.

use std::fs;
use std::path::Path;

use d3pack_testkit::cli::{Run, Scratch, d3pack, d3run};
use serde_json::{Map, Value, json};

use super::support::read_json;

fn plan(flags: &str) -> Vec<Value> {
    d3pack().args(["convert", "--dry-run", "--json"]).args(flags.split(' ')).succeeds().json_lines()
}

#[test]
fn the_listed_bundles_are_those_of_the_graphs() {
    // The largest graph of each kind decides d3run's memory, and each other adds a few megabytes to a download.
    const LARGEST: &str = "--buckets 4096 --patches 6400";
    let mut bundles = Map::new();
    for (recipe, flags) in [
        ("default", "--size edge,lite,nano,mini,flash".into()),
        ("default", format!("--size d3,turbo,ultra {LARGEST}")),
        ("compact", format!("--size edge,lite,nano,mini --layout compact {LARGEST}")),
        ("compact int4", format!("--size edge,lite,nano,mini --layout compact --weights int4 {LARGEST}")),
    ] {
        for plan in plan(&flags) {
            let host = fs::metadata(d3run().get_program()).unwrap().len();
            let memory = &plan["memory"];
            let without_host = plan["distinct_bytes"].as_u64().unwrap() - host;
            let bundle = json!({
                "recipe": recipe, "download_bytes": (without_host + 10_000_000).next_multiple_of(10_000_000),
                "d3run": memory["d3run"], "d3manager": memory["d3manager"],
            });
            bundles
                .entry(plan["name"].as_str().unwrap())
                .or_insert(json!([]))
                .as_array_mut()
                .unwrap()
                .push(bundle);
        }
    }
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/commands/family-bundles.json");
    if std::env::var_os("D3PACK_UPDATE").is_some() {
        fs::write(&stored, d3pack_base::files::json_bytes(&bundles)).unwrap();
    }
    for (name, targets) in [("d3-mini", [4.95e9, 4.1e9]), ("d3-nano", [2.6e9, 2.25e9])] {
        let sizes = [1, 2].map(|recipe| bundles[name][recipe]["download_bytes"].as_f64().unwrap());
        assert!(sizes[0] <= targets[0] && sizes[1] <= targets[1], "{name}: {sizes:?}");
    }
    assert_eq!(read_json(&stored), Value::Object(bundles), "run this test with D3PACK_UPDATE=1");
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
    let one = distinct("64");
    let two = distinct("64,4096");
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
