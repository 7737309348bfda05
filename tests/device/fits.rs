//! `--device`, which needs no weights.

use d3pack_testkit::cli::{Run, Scratch, d3pack};
use serde_json::{Value, json};

fn fits(device: &str) -> Vec<Value> {
    d3pack().args(["list", "--json", "--device", device]).succeeds().json()["fits"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn the_list_keeps_to_an_iphones_limits_and_says_when_they_must_be_raised() {
    let rows = fits("iphone-8gb");
    let column = |key: &str| Vec::from_iter(rows.iter().map(|row| row[key].clone()));
    assert_eq!(column("size"), ["edge", "lite", "nano", "mini"]);
    assert_eq!(column("needs_entitlement"), [false, false, false, true]);
    assert_eq!(rows[0]["flags"], "--size edge --layout compact");
    for row in &rows {
        let limit = if row["needs_entitlement"] == true { 6_000_000_000 } else { 3_376_000_000 };
        assert!(row["memory_bytes"].as_u64().unwrap() <= limit);
        assert!(row["disk_bytes"].as_u64() > row["download_bytes"].as_u64());
    }
    assert_eq!(fits("mac-16gb")[3]["flags"], "--size mini");
    let list = |device| {
        let mut command = d3pack();
        command.args(["list", "--device", device]);
        command
    };
    list("ipad-8gb").succeeds().says("increased-memory-limit").says("needed");
    list("iphone-2gb").succeeds().says("No model fits");
    list("pixel-8gb").exits(2).says("such as mac-16gb");
}

#[test]
fn convert_refuses_what_does_not_fit_and_names_what_does() {
    let scratch = Scratch::empty();
    let convert = |flags: &str| {
        let mut command = d3pack();
        command.arg("convert").args(flags.split(' ')).current_dir(scratch.join(""));
        command
    };
    // Its largest vision graph alone is over the 1.69 GB of this phone.
    let edge = "--size edge --dry-run --json --device iphone-4gb";
    let said =
        convert(&format!("{edge} --buckets 64 --patches 6400")).exits(2).says("gives at most 1.69 GB").stderr;
    let flags = said.split('`').nth(1).unwrap();
    let plan = convert(&format!("{edge} {flags}")).succeeds().json();
    assert!(plan["memory"]["d3run"]["minimum_bytes"].as_u64().unwrap() <= 1_688_000_000);
    assert_eq!(plan["recipe"]["patches"], json!([1024]));

    let demo = "--size demo --buckets 256 --patches none --check none --out bundle";
    convert(&format!("{demo} --device iphone-1gb")).exits(2).says("no recipe of this model fits");
    assert!(!scratch.bundle().exists());
    convert(&format!("{demo} --device iphone-8gb")).succeeds();
    let entry: Value = d3pack_base::files::read_json(&scratch.bundle().join("registry.json")).unwrap();
    assert_eq!(entry["minimum_os"], json!({"macos": "15", "ios": "18"}));
    assert!(
        std::fs::read_to_string(scratch.bundle().join("README.md")).unwrap().contains("macOS 15, iOS 18")
    );
}
