//! The source's answers in d3pack's cache: reused where nothing has changed, and nowhere else.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use d3pack_base::hash::sha256_hex;
use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::{Recipe, fixtures_dir};
use serde_json::{Value, json};

/// Of `quick`, with a tower.
const PROBES: u64 = 15;

fn inside(scratch: &Scratch, mut command: Command) -> Command {
    command.current_dir(scratch.join("")).with_own_cache(scratch);
    command
}

fn convert(scratch: &Scratch, flags: &str) -> Command {
    inside(scratch, scratch.convert(&format!("--buckets 192 --patches 320 --force {flags}")))
}

fn reused(scratch: &Scratch, flags: &str) -> u64 {
    convert(scratch, &format!("--json {flags}")).succeeds().json()["reused_requests"].as_u64().unwrap()
}

fn record(scratch: &Scratch) -> String {
    fs::read_to_string(scratch.bundle().join("checks/reference.json")).unwrap()
}

fn only_store(scratch: &Scratch) -> PathBuf {
    let files = fs::read_dir(scratch.join("own-cache/eval")).unwrap().map(|file| file.unwrap().path());
    <[_; 1]>::try_from(Vec::from_iter(files)).map(|[path]| path).unwrap()
}

fn flip_a_late_bit(path: PathBuf) {
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.len() - 4;
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn only_the_same_weights_adapter_and_precision_are_reused() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    assert_eq!(reused(&scratch, ""), 0);
    let fresh = record(&scratch);
    convert(&scratch, "").succeeds().says(&format!("the source's answers to {PROBES} of {PROBES} requests"));
    assert_eq!(record(&scratch), fresh);
    assert_eq!(reused(&scratch, "--keep-fp16 *.mlp.*"), PROBES);
    assert_eq!(reused(&scratch, "--weights fp16"), 0);

    fs::create_dir(scratch.join("tuned")).unwrap();
    for file in ["adapter_config.json", "adapter_model.safetensors"] {
        let original = fixtures_dir().with_file_name("adapters/text").join(file);
        fs::write(scratch.join("tuned").join(file), fs::read(original).unwrap()).unwrap();
    }
    assert_eq!([(); 2].map(|()| reused(&scratch, "--adapter tuned")), [0, PROBES]);
    flip_a_late_bit(scratch.join("tuned/adapter_model.safetensors"));
    assert_eq!(reused(&scratch, "--adapter tuned"), 0);
    flip_a_late_bit(scratch.checkpoint().join("model-00001-of-00001.safetensors"));
    assert_eq!(reused(&scratch, ""), 0);
}

#[test]
fn cases_are_shared_with_eval_until_their_text_or_picture_changes() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    let write = |state: &str, picture: &str| {
        let picture = fs::read(fixtures_dir().with_file_name("host/media").join(picture)).unwrap();
        fs::write(scratch.join("picture.png"), picture).unwrap();
        let questions = json!({"q": {"type": "noul", "instructions": "Is it?"}});
        let text = json!({"state": state, "questions": questions, "gold": {"q": true}});
        let seen = json!({"images": ["picture.png"], "questions": questions, "gold": {"q": true}});
        fs::write(scratch.join("cases.jsonl"), format!("{text}\n{seen}\n")).unwrap();
    };
    let reused_cases = || reused(&scratch, "--cases cases.jsonl --tolerance 1").saturating_sub(PROBES);
    write("one", "rgb.png");
    assert_eq!([reused_cases(), reused_cases()], [0, 2]);
    let eval = scratch.d3pack("eval", "cases.jsonl --checkpoint source");
    inside(&scratch, eval).succeeds().says("the source: 0 run, 2 reused");
    write("two", "rgb.png");
    assert_eq!(reused_cases(), 1);
    write("two", "l.png");
    assert_eq!(reused_cases(), 1);
}

#[test]
fn a_damaged_cache_only_costs_time_and_verify_never_reads_it() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    reused(&scratch, "");
    let fresh = record(&scratch);
    let store = only_store(&scratch);
    let whole = fs::read_to_string(&store).unwrap();
    for (damaged, left) in [
        (whole.replacen("\"probabilities\":[0.", "\"probabilities\":[0.0", 1).into_bytes(), PROBES - 1),
        (whole.as_bytes()[..whole.len() - 20].into(), PROBES - 1),
        (vec![0xff; 500], 0),
    ] {
        fs::write(&store, damaged).unwrap();
        assert_eq!((reused(&scratch, ""), &record(&scratch)), (left, &fresh));
    }

    let forged = whole.lines().map(|line| {
        let (_, mut record): (String, Value) = serde_json::from_str(line).unwrap();
        for answer in record["answers"].as_array_mut().unwrap() {
            answer["probabilities"].as_array_mut().unwrap().rotate_left(1);
        }
        format!("{}\n", json!([sha256_hex(record.to_string().as_bytes()), record]))
    });
    fs::write(&store, String::from_iter(forged)).unwrap();
    let verified = inside(&scratch, scratch.d3pack("verify", "--checkpoint source")).succeeds();
    verified.says("the source in 16-bit products");
    // `convert` does read it, and so has to ask again in fp32.
    assert_eq!(reused(&scratch, ""), PROBES);
    assert_ne!(record(&scratch), fresh);

    fs::remove_dir_all(scratch.join("own-cache/eval")).unwrap();
    fs::write(scratch.join("own-cache/eval"), "in the way").unwrap();
    assert_eq!((reused(&scratch, ""), record(&scratch)), (0, fresh));
}
