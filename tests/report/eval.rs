use std::fs;
use std::process::Command;

use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::{Recipe, demo_dir};
use serde_json::{Value, json};

use super::{SMALL, rewrite};

fn lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

fn cases() -> Vec<Value> {
    let noul = json!({"type": "noul"});
    let score = json!({"type": "score", "criteria": ["1", "2", "3"]});
    let choice = json!({"type": "choice", "criteria": {"z": null, "a": null, "m": null}});
    vec![
        json!({"state": "one", "questions": {"c": choice, "n": noul}, "gold": {"n": true, "c": "a"}}),
        json!({"state": "two", "questions": {"s": score}, "gold": {"s": 2}}),
        json!({"state": "three", "questions": {"n": noul}, "gold": {"n": false}}),
    ]
}

fn eval(scratch: &Scratch, cases: &[Value], flags: &str) -> Command {
    fs::write(scratch.join("cases.jsonl"), lines(cases)).unwrap();
    let mut command = scratch.d3pack("eval", &format!("cases.jsonl {flags}"));
    command.current_dir(scratch.join("")).env("D3PACK_CACHE", scratch.join("cache"));
    command
}

#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() < 1e-9, "{found} is not {expected}");
}

#[test]
fn the_metrics_are_those_worked_out_on_paper() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let run = |flags: &str| {
        let mut command = eval(&scratch, &cases(), &format!("--results r.jsonl {flags} --checkpoint"));
        command.arg(demo_dir().join("checkpoint")).succeeds()
    };
    let mut records = vec![json!({"d3pack_eval_results": 1})];
    run("");
    let kept = fs::read_to_string(scratch.join("r.jsonl")).unwrap();
    let odds = |values: &[f64]| json!({"probabilities": values});
    let planted = [
        (0.010, json!([odds(&[0.5, 0.25, 0.25]), odds(&[0.2, 0.8])])),
        (0.030, json!([odds(&[0.0, 0.5, 0.5])])),
        (9.000, json!([{"error": "too long"}])),
        (0.100, json!([odds(&[0.2, 0.7, 0.1]), odds(&[0.1, 0.9])])),
        (0.900, json!([odds(&[0.0, 0.6, 0.4])])),
        (0.200, json!([odds(&[1.0, 0.0])])),
    ];
    for (line, (seconds, answers)) in kept.lines().skip(1).zip(planted) {
        let mut record: Value = serde_json::from_str(line).unwrap();
        (record["seconds"], record["answers"]) = (seconds.into(), answers);
        records.push(record);
    }
    fs::write(scratch.join("r.jsonl"), lines(&records)).unwrap();
    let found = run("--json").json();
    for (path, expected) in [
        ("/bundle/accuracy", 0.25),
        ("/bundle/brier", (0.875 + 0.08 + 0.5) / 3.0),
        ("/bundle/median_latency_ms", 20.0),
        ("/source/accuracy", 0.75),
        ("/source/brier", (0.14 + 0.02 + 0.72 + 0.0) / 4.0),
        ("/source/median_latency_ms", 200.0),
        ("/comparison/agreement", 2.0 / 3.0),
        ("/comparison/largest_difference", 0.45),
    ] {
        assert_near(found.pointer(path).unwrap(), expected);
    }
    run("")
        .says("| Accuracy | 75.0% (3 of 4) | 25.0% (1 of 4) |")
        .says("| Failed questions | 0 | 1 |")
        .says("- line 1, c: a became z (gold: a)")
        .says("- line 3, n: `too long`");
}

#[test]
fn a_stopped_run_goes_on_and_a_torn_line_is_run_again() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let run = |flags: &str| eval(&scratch, &cases(), &format!("--json --results r.jsonl {flags}"));
    let whole = run("").succeeds().says("3 run, 0 reused").json();
    rewrite(&scratch.join("r.jsonl"), |bytes| bytes.truncate(bytes.len() - 20));
    assert_eq!(
        run("").succeeds().says("1 run, 2 reused").json()["bundle"]["brier"],
        whole["bundle"]["brier"]
    );
    run("").succeeds().says("0 run, 3 reused");
    rewrite(&scratch.join("r.jsonl"), |bytes| bytes.extend(b"oops\n"));
    run("").exits(2).says("line 5 of `r.jsonl` is damaged");
    run("--fresh").succeeds().says("3 run, 0 reused");
    eval(&scratch, &cases(), "--fresh --results cases.jsonl").exits(2).says("would replace");
    fs::write(scratch.join("notes.txt"), "mine").unwrap();
    eval(&scratch, &cases(), "--fresh --results notes.txt").exits(2).says("not a results file");
    assert_eq!(fs::read_to_string(scratch.join("cases.jsonl")).unwrap(), lines(&cases()));
    eval(&scratch, &cases(), "--results bundle/r.jsonl").exits(2).says("inside the bundle");
}

#[test]
fn no_change_is_served_a_stale_result() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let mut cases = cases();
    let held_out = fs::read_dir(demo_dir().join("media")).unwrap().map(|file| file.unwrap().path());
    let image = held_out.filter(|path| path.extension().unwrap_or_default() == "png").min().unwrap();
    fs::copy(image, scratch.join("i.png")).unwrap();
    cases[2]["images"] = json!(["i.png"]);
    for flags in ["", "--precision fp32", "--backend mil", "--permutation-averaging"] {
        eval(&scratch, &cases, flags).succeeds().says("3 run, 0 reused");
    }
    cases[0]["gold"]["c"] = json!("z");
    eval(&scratch, &cases, "").succeeds().says("0 run, 3 reused");
    fs::write(scratch.join("ffmpeg"), "another build").unwrap();
    eval(&scratch, &cases, "").env("PATH", scratch.join("")).succeeds().says("3 run, 0 reused");
    cases[1]["state"] = json!("changed");
    eval(&scratch, &cases, "").succeeds().says("1 run, 2 reused");
    rewrite(&scratch.join("i.png"), |bytes| bytes.truncate(20));
    eval(&scratch, &cases, "--results r").succeeds();
    eval(&scratch, &cases, "").succeeds().says("1 run, 2 reused").says("| Failed questions | 1 |");
    rewrite(&scratch.bundle().join("readout.f32"), |bytes| bytes[0] ^= 1);
    eval(&scratch, &cases, "").exits(1).says("`readout.f32`");
    let other = Scratch::with_demo_bundle(&format!("{SMALL} --weights fp16"));
    eval(&other, &cases[..2], "--results").arg(scratch.join("r")).succeeds().says("2 run, 0 reused");
}

#[test]
fn bad_labels_and_another_source_stop_the_run_before_it_starts() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    for (index, gold, message) in [
        (0, json!({"c": "b", "n": true}), r#"line 1: the label of "c" is "b", not one of "z", "a", "m""#),
        (1, json!({"s": 3}), "is 3, not one of 0, 1, 2"),
        (1, json!({"s": "2"}), r#"line 2: the label of "s" is "2", which is both"#),
        (2, json!({"n": 2}), "is 2, not one of false, true"),
        (2, json!({"n": true, "x": true}), r#"line 3: `gold` labels "x""#),
        (2, json!(true), "line 3: `gold` is not an object"),
    ] {
        let mut cases = cases();
        cases[index]["gold"] = gold;
        eval(&scratch, &cases, "--results r").exits(2).says(message);
    }
    eval(&scratch, &[], "--results r").exits(2).says("there is no request in");
    Recipe::named("uneven").write(&scratch.checkpoint()).unwrap();
    eval(&scratch, &cases(), "--results r --checkpoint source").exits(2).says("not the bundle's source");
    assert!(!scratch.join("r").exists());
}

#[test]
fn other_spellings_of_a_label_file_score_the_same() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let mut spelled = cases();
    let expected = eval(&scratch, &spelled, "--json").succeeds().json();
    (spelled[1]["gold"]["s"], spelled[2]["gold"]["n"]) = (json!(2.0), json!("False"));
    let text = format!("\u{feff}{:#}", json!(spelled)).replace('\n', "\r\n");
    let mut command = eval(&scratch, &[], "--json");
    fs::write(scratch.join("cases.jsonl"), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)))
        .unwrap();
    assert_eq!(command.succeeds().json()["bundle"]["brier"], expected["bundle"]["brier"]);
}

#[test]
fn a_question_over_the_bucket_is_counted_and_shown() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let mut cases = cases();
    cases[2]["state"] = json!("word ".repeat(300));
    let mut command = eval(&scratch, &cases, "--json --checkpoint");
    let found = command.arg(demo_dir().join("checkpoint")).succeeds().says("failed 1 of 4").json();
    assert_eq!(found["bundle"]["failures"][0]["line"], 3);
    assert_eq!(json!([found["source"]["failures"], found["comparison"]["questions"]]), json!([[], 3]));
}

#[test]
fn a_failed_bundle_and_a_failed_case_are_explained_in_every_form() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    rewrite(&scratch.bundle().join("registry.json"), |bytes| {
        let mut entry: Value = serde_json::from_slice(bytes).unwrap();
        entry["check"]["passed"] = json!(false);
        *bytes = entry.to_string().into();
    });
    fs::copy(d3pack_testkit::fixtures_dir().join("media/patches-280.png"), scratch.join("large.png"))
        .unwrap();
    let mut cases = cases();
    cases[2]["images"] = json!(["large.png"]);
    let mut outputs = Vec::new();
    for flags in ["--report page.html", "--json"] {
        outputs.push(eval(&scratch, &cases, flags).succeeds().stdout);
    }
    outputs.push(fs::read_to_string(scratch.join("page.html")).unwrap());
    for flags in ["bundle --cases cases.jsonl", "bundle --cases cases.jsonl --json"] {
        outputs.push(scratch.d3pack("diff", flags).current_dir(scratch.join("")).succeeds().stdout);
    }
    for output in outputs {
        assert!(output.contains("failed its checks") && output.contains("--max-pixels"), "{output}");
    }
    let tokens =
        |flags| scratch.d3run("tokens", flags).arg(scratch.join("cases.jsonl")).output().unwrap().status;
    assert!(!tokens("").success() && tokens("--max-pixels 4096").success());
    scratch.d3pack("diff", "bundle --questions q.json").exits(2).says("`--cases FILE`");
}

#[test]
fn a_table_that_leaves_questions_out_says_so() {
    let case = |number: usize| {
        let id = format!("q{number}");
        json!({"state": "one", "questions": {&id: {"type": "noul"}}, "gold": {&id: true}})
    };
    let scratch = Scratch::with_demo_bundle(SMALL);
    let cases = Vec::from_iter((0..31).map(case));
    eval(&scratch, &cases, "").succeeds().says("the first 30 of 31 questions");
}

#[test]
fn the_demo_scores_over_90_percent_and_int8_is_within_a_point() {
    let scratch = Scratch::with_demo_bundle("--check none");
    let mut command = scratch.d3pack("eval", "--json --results");
    command.arg(scratch.join("r")).arg(demo_dir().join("heldout.jsonl"));
    let found = command.arg("--checkpoint").arg(demo_dir().join("checkpoint")).succeeds().json();
    let [source, bundle] = ["source", "bundle"].map(|model| found[model]["accuracy"].as_f64().unwrap());
    assert!(source >= 0.9 && (source - bundle).abs() <= 0.01, "{found}");
    // Transformers' count, from demo/README.md.
    assert_eq!([&found["source"]["correct"], &found["questions"]], [251, 252]);
}
