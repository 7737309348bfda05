//! What scripts could rely on in release 1: its flags, its exit statuses and the keys of its JSON.
//!
//! The record was made by running this test on release 1's own programs, with `D3PACK_RECORD_FROM` naming their
//! folder. Later releases may add to all three, and take nothing away.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use d3pack_base::files;
use d3pack_mock_hub::MockHub;
use d3pack_testkit::cli::{Scratch, d3pack};
use d3pack_testkit::{demo_dir, fixtures_dir};
use serde_json::Value;

/// In order, in one folder. Between them they reach every command, and the exit statuses 0 to 3.
const COMMANDS: &str = "\
d3pack list --json
d3pack convert --size demo --buckets 256 --patches 256 --dry-run --json
d3pack convert --size demo --buckets 256 --patches 256 --check full --out b --registry index.json --json
d3pack convert --size demo --out b
d3pack convert --size huge
d3pack list index.json --json
d3pack verify b --json
d3pack verify b --check none --expect-digest 0000000000000000000000000000000000000000000000000000000000000000 --json
d3pack inspect b --json
d3pack eval b demo/heldout.jsonl --checkpoint demo/checkpoint --results results.jsonl --json
d3pack reproduce b --json
d3pack outdated b --json
d3pack pack b --out b.zip
d3pack unpack b.zip --out unpacked
d3pack sign b --key absent.pem
d3pack publish b --repo acme/coreml --json
d3pack pull hf://acme/coreml/d3-demo --out pulled --json
d3pack pull hf://acme/coreml/other
d3pack cache --json
d3pack doctor --json
d3pack completions bash
d3run ask b demo/requests.jsonl --backend native
d3run ask b demo/README.md
d3run tokens b demo/requests.jsonl
d3run verify b --check none --json
d3run bench b --backend native --tokens 64 --runs 1 --requests demo/requests.jsonl --json
d3run serve absent
d3pack convert --size demo --buckets 256 --patches none --out demo/README.md/b";

/// Objects whose keys are data.
const MAPS: [&str; 5] = ["files", "tensors", "ops", "graphs", "probabilities"];

/// The path of every key inside `value`.
fn keys(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| keys(item, &format!("{path}[]"), found)),
        Value::Object(entries) => {
            let is_map = MAPS.iter().any(|name| path.ends_with(&format!(".{name}")));
            for (key, item) in entries {
                let path = format!("{path}.{}", if is_map { "*" } else { key });
                keys(item, &path, found);
                found.insert(path);
            }
        }
        _ => {}
    }
}

/// For each help page, its flags and their values; for each command, its exit status and its JSON's keys.
fn observe(programs: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let (scratch, hub, mut seen) = (Scratch::empty(), MockHub::start(), BTreeMap::new());
    std::os::unix::fs::symlink(demo_dir(), scratch.join("demo")).unwrap();
    let run = |line: &str| {
        let mut words = line.split(' ');
        let mut command = Command::new(programs.join(words.next().unwrap()));
        command.envs(d3pack().get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
            .env("HF_ENDPOINT", hub.endpoint())
            .env("HF_TOKEN", "hf_test")
            .env("HF_HOME", scratch.join("hf"));
        command.env_remove("HF_HUB_OFFLINE").env_remove("HF_HUB_CACHE").env_remove("DECISION_API_KEY");
        let output = command.args(words).current_dir(scratch.join("")).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    for line in COMMANDS.lines() {
        let (status, printed) = run(line);
        let mut facts = BTreeSet::from([format!("exit status {status}")]);
        printed
            .lines()
            .flat_map(serde_json::from_str::<Value>)
            .for_each(|value| keys(&value, "", &mut facts));
        seen.insert(line.to_owned(), facts);

        let help = format!("{} --help", line.split(' ').take(2).collect::<Vec<_>>().join(" "));
        let offered = |line: &str| match line.trim().strip_prefix("- ") {
            Some(value) => value.split(':').map(String::from).take(1).collect(),
            None => Vec::from_iter(
                line.split_whitespace().take_while(|word| word.starts_with('-')).map(String::from),
            ),
        };
        seen.insert(help.clone(), run(&help).1.lines().flat_map(offered).collect());
    }
    seen
}

#[test]
fn every_flag_status_and_key_is_still_there() {
    let record = fixtures_dir().with_file_name("format-1").join("interface.json");
    if let Some(programs) = files::env_path("D3PACK_RECORD_FROM") {
        std::fs::write(&record, files::json_bytes(&observe(&programs))).unwrap();
    }
    let promised: BTreeMap<String, BTreeSet<String>> = files::read_json(&record).unwrap();
    let current = observe(PathBuf::from(d3pack().get_program()).parent().unwrap());
    assert!(promised.values().map(BTreeSet::len).sum::<usize>() > 500);
    for (line, facts) in &promised {
        let lost: Vec<_> = facts.difference(&current[line]).collect();
        assert!(lost.is_empty(), "`{line}` has lost {lost:?}");
    }
}
