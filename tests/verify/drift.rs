//! Drift on the user's cases, and the tolerance that it is compared with.

use std::fs;

use d3pack_bundle::Cause;
use d3pack_testkit::cli::{Run, Scratch, d3pack};
use d3pack_testkit::{Recipe, Requests, probabilities};
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::specimen::{FLAGS, Specimen, finer_than_fp16, with_one_coarse_projection};

fn figure(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value}"))
}

fn card(scratch: &Scratch) -> String {
    fs::read_to_string(scratch.bundle().join("README.md")).unwrap()
}

#[test]
fn drift_on_cases_is_what_ask_shows_beside_transformers() {
    let specimen = Specimen::new();
    // With the requests that fit three times over, those that do not are under a tenth.
    let lines = fs::read_to_string(Requests::Text.path()).unwrap();
    let recorded: Vec<_> = lines.lines().zip(Requests::Text.expected("uneven")).collect();
    let fitting =
        recorded.iter().filter(|(_, expected)| expected.iter().all(|question| question.tokens <= 448));
    let (lines, expected): (Vec<_>, Vec<_>) =
        fitting.clone().chain(fitting).chain(&recorded).cloned().unzip();
    let cases = specimen.0.join("cases.jsonl");
    fs::write(&cases, lines.join("\n")).unwrap();
    let responses = specimen.0.d3run("ask", "--backend native --precision fp32").arg(&cases).succeeds();
    let mut changes = Vec::new();
    let mut too_long = Vec::new();
    for (line, (response, expected)) in (1..).zip(responses.json_lines().iter().zip(expected)) {
        for question in expected {
            let id = format!("line {line}/{}", question.question);
            match question.tokens <= 448 {
                true => changes
                    .push((question.distance(&probabilities(&response["answers"][&question.question])), id)),
                false => too_long.push(json!(id)),
            }
        }
    }
    changes.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mean = changes.iter().map(|(change, _)| change).sum::<f64>() / changes.len() as f64;
    assert!(mean > 1e-4 && changes.len() > 8 && too_long.len() > 1);

    let verify = |flags: &str| {
        let mut command = specimen.0.d3run("verify", flags);
        command.arg("--checkpoint").arg(specimen.0.checkpoint()).arg("--cases").arg(&cases).succeeds()
    };
    let report = verify("--json").json();
    let drift = &report["drift"];
    let cases = &report["cases"];
    assert_eq!(drift["questions"], changes.len());
    assert!(
        (figure(&drift["mean"]) - mean).abs() < 2e-6 && (figure(&drift["max"]) - changes[0].0).abs() < 2e-6
    );
    assert_eq!(cases["moved_most"][0]["id"], changes[0].1);
    assert_eq!(
        Vec::from_iter(cases["left_out"].as_array().unwrap().iter().map(|out| out["id"].clone())),
        too_long
    );
    assert_eq!(report["parity"]["source"]["questions"][0]["options"], json!(["billing", "sales", "support"]));
    verify("").says(&changes[0].1).says(too_long[0].as_str().unwrap()).says("largest bucket of 448");
}

#[test]
fn nothing_of_the_cases_enters_a_bundle_that_passes_or_fails() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    let questions = json!({"secret_id": {"type": "choice", "instructions": "secret?", "criteria": {"secret_<b>": null, "secret_b": null}}});
    let cases = [1, 500, 1, 1, 1, 1, 1, 1, 1, 1].map(|words| {
        json!({"id": "secret_case", "state": "secret ".repeat(words), "questions": questions}).to_string()
    });
    fs::write(scratch.join("secret.jsonl"), cases[..9].join("\n")).unwrap();
    let mut mostly = scratch.convert(&format!("{FLAGS} --cases secret.jsonl"));
    mostly.current_dir(scratch.join("")).exits(2).says("no bucket has room for 1 of the 9 cases");
    fs::write(scratch.join("secret.jsonl"), cases.join("\n")).unwrap();
    for (flags, status, folder) in
        [("", 0, "bundle"), ("--tolerance 1e-9 --keep-failed --force", 1, "bundle.failed")]
    {
        let mut convert =
            scratch.convert(&format!("{FLAGS} --cases secret.jsonl --report page.html --json {flags}"));
        let printed = convert.current_dir(scratch.join("")).exits(status).json();
        let cases = &printed["report"]["cases"];
        assert_eq!([&printed["drift"]["questions"], &cases["count"], &cases["unmeasured"]], [9, 10, 1]);
        assert_eq!(cases["left_out"][0]["id"], "line 2 (secret_case)/secret_id");
        let page = fs::read_to_string(scratch.join("page.html")).unwrap();
        assert!(page.contains("<span>secret_&#60;b&#62;</span>") && page.contains("Questions left out"));

        let files =
            WalkDir::new(scratch.join(folder)).into_iter().filter_entry(|entry| entry.file_name() != "bin");
        for file in files.map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
            assert!(!String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains("secret"), "{file:?}");
        }
        let bundled: Value =
            d3pack_base::files::read_json(&scratch.join(folder).join("checks/report.json")).unwrap();
        assert_eq!(bundled["drift"], printed["drift"]);
    }
    assert!(card(&scratch).contains("the publisher's 10 cases (1 left out"));
}

#[test]
fn a_tolerance_for_cases_does_not_tighten_the_probes() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    // With one option there is nothing to move.
    let case =
        json!({"questions": {"only": {"type": "choice", "instructions": "?", "criteria": {"it": null}}}});
    fs::write(scratch.join("cases.json"), case.to_string()).unwrap();
    scratch.convert(&format!("{FLAGS} --tolerance 1e-6 --cases")).arg(scratch.join("cases.json")).succeeds();
    let report = scratch.d3pack("verify", "--json").succeeds().says("held its own cases to 0.000001").json();
    assert_eq!(report["tolerance"], json!({"mean": 0.025, "default": 0.025, "covers": "probes"}));
    let mut other_cases = scratch.d3pack("verify", "--cases");
    fs::write(scratch.join("other.json"), &Requests::Text.lines()[0]).unwrap();
    other_cases.arg(scratch.join("other.json")).arg("--checkpoint").arg(scratch.checkpoint());
    other_cases.exits(1).says("over the limit of 0.000001").says("--keep-fp16 auto");
}

#[test]
fn the_suggested_tolerance_passes_and_is_stated_from_then_on() {
    let scratch = finer_than_fp16();
    let convert = |flags: &str| scratch.convert(&format!("{FLAGS} --force {flags}"));
    let refused =
        convert("--tolerance 0.0001").exits(1).says("over the limit of 0.0001").says("--keep-fp16 auto");
    assert!(!refused.stderr.contains("in layer"), "no one layer is to blame: {}", refused.stderr);
    let suggested = refused.stderr.rsplit('`').nth(1).unwrap();
    let tight = convert(suggested).succeeds().says("mean change");
    assert!(!tight.stderr.contains("looser") && !card(&scratch).contains("looser"));
    scratch.d3pack("verify", "").succeeds().says(suggested.split(' ').nth(1).unwrap());

    const LOOSE: &str = "a mean change of 0.2, looser than the default of 0.025";
    convert("--tolerance 0.2").succeeds().says(LOOSE);
    assert!(card(&scratch).contains(LOOSE));
    for flags in ["--quiet", "--quiet --check none", "--quiet --json", "--tolerance 0.025"] {
        scratch.d3run("verify", flags).succeeds().says(LOOSE);
    }
    scratch.d3pack("verify", "--tolerance 0.0001").exits(1).says("over the limit of 0.0001");
    convert("--weights fp16 --tolerance 1e-12").exits(1).says("fp16 already, so `--keep-fp16 auto`");
}

#[test]
fn a_decisive_flip_fails_whatever_the_mean() {
    let specimen = Specimen::new();
    specimen.edit_json("checks/reference.json", |reference| {
        let yes = figure(&reference["answers"][1]["probabilities"][1]);
        reference["answers"][1]["probabilities"] =
            if yes > 0.5 { json!([0.61, 0.39]) } else { json!([0.39, 0.61]) };
    });
    specimen.reseal();
    let findings = specimen.findings("--tolerance 0.5");
    assert_eq!((findings[0].cause, findings[0].subject.as_str()), (Cause::Quantisation, "ticket/angry"));
    assert!(
        findings[0].message.contains("flips in 1 of 18") && !findings[0].next_step.contains("--tolerance")
    );
}

#[test]
fn a_record_cannot_hide_a_loose_limit_or_set_an_impossible_one() {
    let specimen = Specimen::new();
    let record = |tolerance: Value| {
        specimen.edit_json("checks/report.json", |report| report["tolerance"] = tolerance);
        specimen.reseal();
    };
    record(json!({"mean": 0.5, "default": 0.5, "covers": "probes"}));
    specimen.0.d3pack("verify", "--check none").succeeds().says("looser than the default of 0.025");
    record(json!({"mean": 7, "default": 0.025, "covers": "probes"}));
    assert_eq!(specimen.findings("--check none")[0].cause, Cause::Entry);
}

#[test]
fn full_records_a_hundred_questions_and_replay_says_so() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    let printed =
        scratch.convert("--buckets 128 --patches none --check full --json --skip-device").succeeds();
    let questions =
        printed.says("Skipped Core ML: `--skip-device`").json()["drift"]["questions"].as_u64().unwrap();
    assert!(questions >= 100);
    scratch
        .d3pack("verify", "--check quick")
        .succeeds()
        .says(&format!("the recorded probes, {questions} questions"));
}

#[test]
fn bad_cases_and_limits_are_refused_before_any_work() {
    let scratch = with_one_coarse_projection();
    let refused = |flags: &str| {
        let said = scratch.convert(&format!("{FLAGS} {flags}")).current_dir(scratch.join("")).exits(2);
        assert!(!said.stderr.contains("Converted"), "{}", said.stderr);
        said
    };
    for mean in ["0", "-0.1", "1.5", "nan", "0,01", "1%"] {
        refused(&format!("--tolerance {mean}")).says("such as 0.01");
    }
    refused("--tolerance 0.1 --check none").says("no model runs");
    let noul = json!({"q": {"type": "noul", "instructions": "Is it?"}});
    for (case, words) in [
        (json!([]), "there is no request in `cases.json`"),
        (json!({"questions": {"q": {"type": "rank"}}}), "line 1: the question \"q\" is invalid"),
        (json!({"questions": noul, "images": ["absent.png"]}), "absent.png"),
        (
            json!({"questions": noul, "state": "long ".repeat(900)}),
            "no bucket has room for 1 of the 1 case in `cases.json`",
        ),
    ] {
        fs::write(scratch.join("cases.json"), case.to_string()).unwrap();
        refused("--cases cases.json").says(words);
    }
    scratch.d3pack("verify", "--cases").arg(Requests::Text.path()).exits(2).says("--checkpoint DIR");
    d3pack().args(["verify", "hf://acme/coreml", "--tolerance", "0.1"]).exits(2).says("d3pack pull");
}

#[test]
fn images_that_no_graph_takes_are_left_out_by_name() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    let noul = json!({"q": {"type": "noul", "instructions": "Is it red?"}});
    let image = d3pack_testkit::demo_dir().join("media/red-disc.png");
    let mut cases = vec![json!({"questions": noul}); 10];
    cases[1]["images"] = json!([image]);
    let cases = json!(cases);
    fs::write(scratch.join("cases.json"), cases.to_string()).unwrap();
    let mut convert = scratch.convert("--buckets 448 --patches none --cases");
    convert
        .arg(scratch.join("cases.json"))
        .succeeds()
        .says("10 cases (1 left out")
        .says("left out  case 2/q: ");
}
