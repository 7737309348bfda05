use d3pack_bundle::Cause;
use d3pack_registry::Family;
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_runtime::Model;
use d3pack_verify::parity::Original;
use d3pack_verify::{Options, check_new, verify};

use super::bundles::distance_from_peft;
use super::*;

#[test]
fn the_reference_runs_an_unmerged_adapter_as_peft_runs_the_merged_one() {
    for name in ["backbone", "trainable", "text"] {
        let mut model = Model::of_checkpoint(&adapted(&scratch(name)).unwrap(), &Default::default()).unwrap();
        let distance = distance_from_peft(&mut model, name);
        assert!(distance < 2e-5, "{name}: {distance:e}");
    }
}

#[test]
fn a_bundle_is_held_to_base_plus_adapter() {
    let scratch = scratch("backbone");
    let both = "--checkpoint source --adapter tuned";
    inside(&scratch, &format!("convert {both} --out bundle --buckets 128 --patches 64")).succeeds();
    inside(&scratch, &format!("verify bundle {both}")).succeeds();
    inside(&scratch, "verify bundle --checkpoint source").exits(2).says("--adapter DIR");

    let entry = Entry::read(&scratch.bundle()).unwrap().0;
    let quick = Options::new(CheckLevel::Quick);
    let base = Checkpoint::open_folder(&scratch.checkpoint()).unwrap();
    let (report, _) =
        check_new(&scratch.opened(), &entry, &mut Original::new(&base), &quick, &Silent).unwrap();
    assert!(report.findings.iter().any(|finding| finding.cause == Cause::Weights));

    let mut family = Family::pinned().clone();
    family.members[0].model_sha256 = entry.source.base_sha256().into();
    family.members[0].files.get_mut("config.json").unwrap().sha256 =
        entry.source.files["config.json"].sha256.clone();
    let report = verify(&scratch.bundle(), &Options { family: &family, ..quick }, &Silent).unwrap();
    assert!(report.passed && report.parity.unwrap().upstream.is_none());

    let case = json!({"state": "Down.", "questions": {"q": {"type": "noul", "instructions": "Up?"}}, "gold": {"q": false}});
    fs::write(scratch.join("cases.jsonl"), case.to_string()).unwrap();
    let eval = "eval bundle cases.jsonl --results results.jsonl --json";
    inside(&scratch, &format!("{eval} --checkpoint source")).exits(2).says("--adapter DIR");
    inside(&scratch, &format!("{eval} {both}")).succeeds();
    let results = fs::read_to_string(scratch.join("results.jsonl")).unwrap();
    let first = |line| {
        serde_json::from_str::<Value>(line).unwrap()["answers"][0]["probabilities"][0].as_f64().unwrap()
    };
    let [bundle, source] = results.lines().skip(1).map(first).collect::<Vec<_>>()[..] else {
        panic!("{results}")
    };
    assert!((bundle - source).abs() < 0.01, "{bundle} and {source}");
}

#[test]
fn calibration_rounds_the_merged_weights_and_reproduces() {
    let scratch = scratch("backbone");
    let both = "--checkpoint source --adapter tuned";
    let convert = format!(
        "convert {both} --out bundle --buckets 128 --patches 64 --layout compact --calibrate builtin"
    );
    inside(&scratch, &convert).succeeds().says("after rounding to nearest");
    inside(&scratch, &format!("reproduce bundle {both}")).succeeds();
}
