//! What `tune` fits, claims and refuses.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use walkdir::WalkDir;

use super::*;

fn demo() -> Scratch {
    with_sheets(Scratch::with_demo_bundle(SMALL))
}

fn accuracies(scratch: &Scratch, bundle: &str, sheet: &str) -> [f64; 2] {
    let found =
        run(scratch, &format!("eval {bundle} {sheet} --questions questions.json --json")).succeeds().json();
    [0, 1].map(|place| found["bundle"]["by_question"][place]["accuracy"].as_f64().unwrap())
}

#[test]
fn a_weak_question_becomes_good_on_rows_that_it_has_not_seen() {
    let scratch = demo();
    let found = run(&scratch, &format!("{TUNE} --json")).succeeds().json();
    let [team, urgent] = [0, 1].map(|place| &found["by_question"][place]);
    assert_eq!(
        json!([found["name"], team["fit"], team["labelled"]]),
        json!(["d3-demo-tuned", "readout", 64])
    );
    assert!(
        team["before"]["accuracy"].as_f64() < Some(0.3) && team["after"]["accuracy"].as_f64() > Some(0.9)
    );
    assert!(team["fp16_change"].as_f64().is_some_and(|change| change > 0.0 && change < 0.02), "{team}");
    assert_ne!(urgent["fit"], "readout");

    let [before, after] = ["bundle", "tuned"].map(|bundle| accuracies(&scratch, bundle, "test.csv"));
    assert!(before[0] < 0.3 && after[0] > 0.9 && after[1] == before[1], "{before:?} to {after:?}");
    for command in ["eval tuned", "diff bundle tuned --cases"] {
        let refused = run(&scratch, &format!("{command} train.csv --questions questions.json")).exits(2);
        refused.says("their score would be no test");
    }
    let diff = "diff bundle tuned --cases test.csv --questions questions.json --fail-if-worse --json";
    assert_eq!(run(&scratch, diff).succeeds().json()["download_bytes"], found["added_bytes"]);
    run(&scratch, "inspect tuned").succeeds().says("team: fitted its readout, labels 64");
    run(&scratch, "verify tuned --check full --checkpoint").arg(demo_dir().join("checkpoint")).succeeds();
    run(&scratch, "tune tuned test.csv --questions questions.json --out again")
        .exits(2)
        .says("tuned already");

    let sheet = fs::read_to_string(scratch.join("train.csv")).unwrap();
    let phrase = &sheet.lines().nth(1).unwrap()[1..25];
    for file in WalkDir::new(scratch.join("tuned")).into_iter().flatten().filter(|own| own.path().is_file()) {
        let name = file.path().strip_prefix(scratch.join("tuned")).unwrap();
        let is_linked = scratch
            .bundle()
            .join(name)
            .metadata()
            .is_ok_and(|own| own.ino() == file.metadata().unwrap().ino());
        let own = if is_linked { Vec::new() } else { fs::read(file.path()).unwrap() };
        assert!(own.len() < 20_000 && !String::from_utf8_lossy(&own).contains(phrase), "{name:?}");
    }
}

#[test]
fn labels_that_mean_nothing_show_no_gain() {
    let scratch = demo();
    let sheet = fs::read_to_string(scratch.join("train.csv")).unwrap();
    let teams = ["billing", "login", "outage", "shipping"];
    let row = |(place, line): (usize, &str)| {
        format!("{},{},\n", line.rsplitn(3, ',').last().unwrap(), teams[place * place * 7 % 31 % 4])
    };
    let rows = String::from_iter(sheet.lines().skip(1).enumerate().map(row));
    fs::write(scratch.join("train.csv"), format!("state,team,urgent\n{rows}")).unwrap();
    let said = run(&scratch, TUNE).succeeds().says("team: it is not shown to beat the baseline");
    said.says("a readout of its own is not shown to help");
}

#[test]
fn twenty_rows_do_the_demo_no_harm() {
    let scratch = demo();
    fs::copy(demo_dir().join("questions.json"), scratch.join("questions.json")).unwrap();
    let twenty = fs::read_to_string(scratch.join("train.csv")).unwrap();
    // The sheet is in the teams' order, so two teams have no label.
    fs::write(scratch.join("train.csv"), String::from_iter(twenty.split_inclusive('\n').take(21))).unwrap();
    run(&scratch, TUNE).succeeds();
    let [before, after] = ["bundle", "tuned"].map(|bundle| accuracies(&scratch, bundle, "test.csv"));
    assert!(before[0] > 0.9 && after[0] >= before[0] && after[1] >= before[1], "{before:?} to {after:?}");
}

#[test]
fn an_interrupted_run_goes_on_and_gives_the_same_bundle() {
    let scratch = demo();
    let tune = format!("{TUNE} --backend mil --json");
    let kept = || {
        let files = fs::read_dir(scratch.join("own-cache/eval")).into_iter().flatten().flatten();
        files.map(|file| fs::read_to_string(file.path()).unwrap().matches('\n').count()).sum::<usize>()
    };
    let mut child = run(&scratch, &tune).stderr(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
    while kept() < 3 && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    let finished = kept();
    assert!((3..64).contains(&finished) && !scratch.join("tuned").exists(), "{finished}");
    let resumed = run(&scratch, &tune).succeeds().says(&format!("{} run, {finished} reused", 64 - finished));
    fs::remove_dir_all(scratch.join("own-cache/eval")).unwrap();
    let whole = run(&scratch, &format!("{tune} --force")).succeeds().says("64 run");
    assert_eq!(resumed.json()["bundle_digest"], whole.json()["bundle_digest"]);
}

#[test]
fn what_cannot_be_tuned_is_refused_and_nothing_is_written() {
    let scratch = demo();
    let case =
        |questions: Value| json!({"state": "Down.", "gold": {"a": true}, "questions": questions}).to_string();
    let other = json!({"type": "noul", "instructions": "Is it late?"});
    let reworded = [case(json!({"a": good_question()})), case(json!({"a": other}))].join("\n");
    let twins = json!({"questions": {"a": other, "b": other}, "gold": {"a": true, "b": false}}).to_string();
    for (content, cause) in [(reworded, "other instructions or options"), (twins, "read the same")] {
        fs::write(scratch.join("cases.jsonl"), content).unwrap();
        run(&scratch, "tune bundle cases.jsonl --out tuned").exits(2).says(cause);
    }
    run(&scratch, &format!("{TUNE} --name d3-mini")).exits(2).says("a published model");
    let before: Value = files::read_json(&scratch.bundle().join("registry.json")).unwrap();
    for out in ["bundle", "bundle/inside", "train.csv", "."] {
        run(&scratch, &format!("tune bundle train.csv --questions questions.json --force --out {out}"))
            .exits(2);
    }
    let digest = before["bundle_digest"].as_str().unwrap();
    run(&scratch, &format!("verify bundle --check none --expect-digest {digest}")).succeeds();
    assert!(!scratch.join("tuned").exists() && scratch.join("train.csv").is_file());
}

#[test]
fn an_option_that_no_row_has_is_named() {
    let scratch = with_sheets(Scratch::with_demo_bundle(SMALL));
    let rows = fs::read_to_string(scratch.join("train.csv")).unwrap();
    let kept = rows.split_inclusive('\n').filter(|row| !row.contains("\"login\""));
    fs::write(scratch.join("train.csv"), String::from_iter(kept)).unwrap();
    assert!(run(&scratch, TUNE).succeeds().stdout.contains("team: no row has the label `login`"));
}
