//! `--calibrate` and `--weights int4`.

use std::fs;
use std::process::Command;

use d3pack_testkit::cli::{Run, Scratch, d3pack};
use d3pack_testkit::{Recipe, Requests, demo_dir, fixtures_dir};
use serde_json::{Value, json};

use super::support::{read_json, tree};

const SMALL: &str = "--buckets 256 --patches 256 --check none";
/// If this changes, so must the version of calibration or of the compact graphs.
const CALIBRATED_DEMO_DIGEST: &str = "1ff99cba5bdef71b8fd04117b3b2705d5339c95fb90f03d756e5138db052c5b8";

fn inside(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = d3pack();
    command.current_dir(scratch.join("")).args(arguments.split_whitespace());
    command
}

fn write_requests(scratch: &Scratch, name: &str, requests: &[Value]) {
    fs::write(scratch.join(name), d3pack_base::text::join(requests, "\n")).unwrap();
}

/// The demo's labelled requests that have only text.
fn tickets() -> Vec<Value> {
    let lines = fs::read_to_string(demo_dir().join("heldout.jsonl")).unwrap();
    let all = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|request| request.get("images").is_none() && request.get("videos").is_none()).collect()
}

#[test]
fn the_digest_is_pinned_whatever_the_kernels_and_the_threads() {
    for (simd, threads) in [("on", 2), ("avx2", 1), ("off", 3)] {
        let flags =
            format!("convert --size demo --weights int4 --layout compact {SMALL} --json --threads {threads}");
        let printed =
            inside(&Scratch::empty(), &flags).env("D3PACK_SIMD", simd).succeeds().says("to go").json();
        assert_eq!(printed["bundle_digest"], CALIBRATED_DEMO_DIGEST, "SIMD {simd}");
    }
}

/// The demo is trained, and has DeltaNet layers.
#[test]
fn it_halves_the_drift_on_other_requests_and_changes_only_the_integers() {
    let scratch = Scratch::empty();
    let tickets = tickets();
    let (seen, unseen) = tickets.split_at(tickets.len() / 2);
    write_requests(&scratch, "seen.jsonl", seen);
    write_requests(&scratch, "unseen.jsonl", unseen);
    let convert = |flags: &str| {
        let flags =
            format!("convert --size demo --buckets 512 --patches none --cases unseen.jsonl --json {flags}");
        inside(&scratch, &flags).succeeds().json()["drift"]["mean"].as_f64().unwrap()
    };
    let nearest = convert("--out nearest");
    let calibrated = convert("--out calibrated --calibrate seen.jsonl");
    assert!(calibrated < nearest / 2.0, "{calibrated} against {nearest}");

    let [before, after] =
        ["nearest", "calibrated"].map(|name| read_json(&scratch.join(name).join("registry.json")));
    let changed = before["files"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, file)| file["role"] == "model" && after["files"][path] != **file);
    assert_eq!(
        Vec::from_iter(changed.map(|(path, _)| path)),
        ["d3_E512.mlpackage/Data/com.apple.CoreML/weights/weight.bin"]
    );
    assert_eq!((&before["format_version"], &after["format_version"]), (&json!(1), &json!(2)));
    assert_eq!(after["recipe"]["calibration"]["requests"], seen.len());
    let secret = seen[0]["state"].to_string();
    for (path, _) in tree(&scratch.join("calibrated")).into_iter().filter(|(_, (_, hash))| hash.is_some()) {
        let content = fs::read(scratch.join("calibrated").join(&path)).unwrap();
        assert!(
            path.starts_with("bin/") || !String::from_utf8_lossy(&content).contains(secret.trim_matches('"')),
            "{path}"
        );
    }
}

#[test]
fn reproducing_needs_the_same_requests_and_images_however_they_are_saved() {
    let scratch = Scratch::with_checkpoint(&Recipe::in_blocks());
    let media = Requests::Media.path().with_file_name("media");
    let pictures: Vec<_> =
        super::support::names(&media).into_iter().filter(|name| name.ends_with(".png")).collect();
    fs::copy(media.join(&pictures[0]), scratch.join("a.png")).unwrap();
    let question = json!({"q": {"type": "noul", "instructions": "Is it fine?"}});
    let requests = [
        json!({"state": "Héllo. ".repeat(80), "questions": question}),
        json!({"images": ["a.png"], "videos": [["a.png"]], "questions": question}),
    ];
    write_requests(&scratch, "own.jsonl", &requests);
    let flags = format!(
        "convert --checkpoint source --out bundle {SMALL} --weights int4 --keep-fp16 layers.1. --calibrate own.jsonl"
    );
    inside(&scratch, &flags).succeeds();
    inside(&scratch, "inspect bundle").succeeds().says("calibrated on 2 requests");

    let reproduce = |flags: &str| inside(&scratch, &format!("reproduce bundle --checkpoint source {flags}"));
    reproduce("").exits(2).says("calibrated on 2 requests").says("--calibrate FILE");
    reproduce("--calibrate builtin").exits(2).says("but `builtin` has");
    let resaved = format!("\u{feff}{:#}", json!(requests)).replace('\n', "\r\n").replace('é', "\\u00e9");
    fs::write(scratch.join("resaved.json"), resaved).unwrap();
    reproduce("--calibrate builtin --calibrate resaved.json").succeeds();
    fs::remove_file(scratch.join("a.png")).unwrap();
    fs::copy(media.join(&pictures[1]), scratch.join("a.png")).unwrap();
    reproduce("--calibrate own.jsonl").exits(2).says("but `own.jsonl` has 2 requests");
}

#[test]
fn what_cannot_be_calibrated_on_is_refused_by_name() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    let convert =
        |flags: &str| inside(&scratch, &format!("convert --checkpoint source --out bundle {SMALL} {flags}"));
    let noul = json!({"q": {"type": "noul"}});
    fs::write(scratch.join("clip.mp4"), "a video").unwrap();
    let heic = fixtures_dir().with_file_name("host").join("media/deep.heic");
    for (request, cause) in [
        (json!({"videos": ["clip.mp4"], "questions": noul}), "FFmpeg"),
        (json!({"images": [heic], "questions": noul}), "images[0] is HEIC or AVIF"),
        (json!({"images": ["gone.png"], "questions": noul}), "line 2: images[0]"),
        (json!({"questions": {"q": {"type": "box", "instructions": "it"}}}), "line 2"),
        (json!({"state": "§".repeat(140_000), "questions": noul}), "keep at most its first 1 request"),
    ] {
        write_requests(&scratch, "bad.jsonl", &[json!({"questions": noul}), request]);
        convert("--calibrate bad.jsonl").exits(2).says(cause);
    }
    write_requests(&scratch, "scant.jsonl", &vec![json!({"state": "Late.", "questions": noul}); 60]);
    convert("--calibrate scant.jsonl").exits(2).says("more harm than good").says("--calibrate builtin");
    convert("--calibrate builtin --weights fp16").exits(2).says("no integers");
    convert("--weights int4").exits(2).says("136 inputs").says("--keep-fp16 down_proj");
    assert!(!scratch.bundle().exists());

    let damage = |tensor: &mut d3pack_testkit::Tensor| {
        tensor.values[0] = if tensor.name.ends_with("layers.1.input_layernorm.weight") {
            f32::NAN
        } else {
            tensor.values[0]
        };
        true
    };
    Recipe::named("uneven").write_edited(&scratch.checkpoint(), damage).unwrap();
    convert("--calibrate builtin").exits(2).says("layers.1.input_layernorm.weight` has NaN");
}

#[test]
fn cases_that_were_calibrated_on_are_refused_and_an_index_takes_the_latest_format_of_its_entries() {
    let scratch = Scratch::empty();
    let tickets = tickets();
    write_requests(&scratch, "first.jsonl", &tickets[..8]);
    write_requests(&scratch, "last.jsonl", &tickets[7..17]);
    write_requests(&scratch, "few.jsonl", &tickets[7..16]);
    let overlapping = "convert --size demo --calibrate first.jsonl --cases few.jsonl";
    inside(&scratch, overlapping).exits(2).says("1 of the 9 cases in `few.jsonl` are also calibrated on");
    let convert = |flags: &str| {
        inside(
            &scratch,
            &format!(
                "convert --size demo --buckets 512 --patches none --force --registry index.json {flags}"
            ),
        )
        .succeeds()
    };
    convert("--check none");
    assert_eq!(read_json(&scratch.join("index.json"))["format_version"], 1);
    convert("--calibrate first.jsonl --cases last.jsonl");
    assert_eq!(read_json(&scratch.join("index.json"))["format_version"], 2);
    convert("--check none --layout compact");
    inside(&scratch, "list index.json").succeeds().says("int8 calibrated").says("int8 compact");
}
