//! `d3run serve` on the demo bundle, over loopback, and `d3run ask` on bad media.

mod answers;
mod batches;
mod boxes;
pub mod client;
mod lifetime;
mod official;
mod refusals;
mod standard;
mod stopping;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use d3pack_testkit::cli::{Run, d3pack};
use d3pack_testkit::demo_dir;
use serde_json::{Value, json};

/// A temporary folder in a static is never removed, so the bundle that all tests share lives in Cargo's.
fn bundle() -> &'static Path {
    static BUNDLE: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("server-bundle");
        let flags = "convert --size demo --buckets 256 --patches 320 --check none --force --out";
        d3pack().args(flags.split(' ')).arg(&folder).succeeds();
        folder
    });
    &BUNDLE
}

/// The command `d3run VERB BUNDLE FLAGS`, on the same backend everywhere unless the flags name one.
fn d3run(verb: &str, flags: &str) -> Command {
    let mut command = d3pack_testkit::cli::d3run();
    command.arg(verb).arg(bundle()).args(flags.split_whitespace());
    if !flags.contains("--backend") {
        command.args(["--backend", "native"]);
    }
    command
}

/// The demo's held-out requests, with their right answers taken out.
fn held_out() -> Vec<Value> {
    let unlabelled = |line| {
        let mut request: Value = serde_json::from_str(line).unwrap();
        request.as_object_mut().unwrap().remove("gold").unwrap();
        request
    };
    fs::read_to_string(demo_dir().join("heldout.jsonl")).unwrap().lines().map(unlabelled).collect()
}

/// A request that the demo answers with `billing`.
fn ticket() -> Value {
    json!({
        "state": "I was charged twice for my subscription.",
        "questions": {"team": {
            "type": "choice",
            "instructions": "Which team should handle this ticket?",
            "criteria": {"billing": null, "login": null, "outage": null, "shipping": null},
        }},
    })
}

/// The same with one more field, or one replaced.
fn ticket_with(field: &str, value: Value) -> Value {
    let mut request = ticket();
    request[field] = value;
    request
}

/// One of the recorded images and videos.
fn media(name: &str) -> Vec<u8> {
    fs::read(demo_dir().join("../fixtures/host/media").join(name)).unwrap()
}

fn data_url(media_type: &str, bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let mut url = format!("data:{media_type};base64,");
    for group in bytes.chunks(3) {
        let bits = (0..3).fold(0, |bits, index| bits << 8 | usize::from(*group.get(index).unwrap_or(&0)));
        let digit = |index: usize| {
            if index > group.len() { '=' } else { DIGITS[bits >> (18 - 6 * index) & 63].into() }
        };
        url.extend((0..4).map(digit));
    }
    url
}
