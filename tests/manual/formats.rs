//! A bundle of each format, as it was first written. Never convert them again: every later release must open these bytes.

use std::path::PathBuf;

use d3pack_testkit::cli::{Run, Scratch, d3pack, d3run};
use d3pack_testkit::{Requests, demo_dir, fixtures_dir, probabilities};

const DIGEST: &str = "6570631347fac9377d55aed8a40ee02793ca512504f64f9f1ad6737d5e89f4ee";

fn archive() -> PathBuf {
    fixtures_dir().with_file_name("format-1").join("bundle.zip")
}

#[test]
fn format_1_verifies_and_answers_as_transformers_does() {
    let scratch = Scratch::empty();
    d3pack().arg("unpack").arg(archive()).arg("--out").arg(scratch.bundle()).succeeds();
    scratch.d3pack("verify", &format!("--check full --expect-digest {DIGEST}")).succeeds();
    for requests in [Requests::Text, Requests::Media] {
        for backend in ["native", "mil"] {
            let mut ask = d3run();
            ask.args(["ask", "--backend", backend]).arg(scratch.bundle()).arg(requests.path());
            let responses = ask.succeeds().json_lines();
            let mut compared = 0;
            for (response, expected) in responses.iter().zip(requests.expected("uneven")) {
                for question in expected.iter().filter(|question| question.tokens <= 448) {
                    let found = probabilities(&response["answers"][&question.question]);
                    assert!(question.distance(&found) <= 0.012, "{} on {backend}", question.question);
                    compared += 1;
                }
            }
            assert!(compared >= 3, "{compared}");
        }
    }
}

#[test]
fn format_1s_six_recorded_answers_keep_their_limit_unless_another_is_asked_for() {
    let scratch = Scratch::empty();
    d3pack().arg("unpack").arg(archive()).arg("--out").arg(scratch.bundle()).succeeds();
    let report = scratch.d3pack("verify", "--json").succeeds().says("a format 1 record, 6 questions").json();
    assert!(report["tolerance"].is_null() && report["parity"]["source"]["limit"] == 0.05);
    assert_eq!(report["drift"]["max"], report["parity"]["source"]["largest_difference"]);
    scratch.d3pack("verify", "--tolerance 0.0001").exits(1).says("the mean change over 6 questions");
}

#[test]
fn format_2_verifies_and_gives_the_demos_labels() {
    let scratch = Scratch::empty();
    let archive = fixtures_dir().with_file_name("format-2").join("bundle.zip");
    d3pack().arg("unpack").arg(archive).arg("--out").arg(scratch.bundle()).succeeds();
    let digest = "1ff99cba5bdef71b8fd04117b3b2705d5339c95fb90f03d756e5138db052c5b8";
    scratch.d3pack("verify", &format!("--check full --expect-digest {digest}")).succeeds();
    for backend in ["native", "mil"] {
        let mut eval = scratch.d3pack("eval", &format!("--backend {backend} --min-accuracy 1 --results"));
        eval.arg(scratch.join("results")).arg(demo_dir().join("tickets.csv"));
        eval.arg("--questions").arg(demo_dir().join("questions.json")).succeeds();
    }
}

#[test]
fn format_3_verifies_and_still_knows_its_tuned_question_and_its_rows() {
    let scratch = Scratch::empty();
    let archive = fixtures_dir().with_file_name("format-3").join("bundle.zip");
    d3pack().arg("unpack").arg(archive).arg("--out").arg(scratch.bundle()).succeeds();
    let digest = "e5501795e545fe7db6bb493a3de72700ab6fc3893c39d5fe158c2ad6bfb5d5fa";
    scratch.d3pack("verify", &format!("--check full --expect-digest {digest}")).succeeds();
    let eval = |flags: &str| {
        let mut eval =
            scratch.d3pack("eval", &format!("tickets.xlsx --questions desks.json --state Message {flags}"));
        eval.current_dir(demo_dir()).with_own_cache(&scratch);
        eval
    };
    // Untuned, it gets a quarter of them right.
    for backend in ["native", "mil"] {
        eval(&format!("--sheet April --backend {backend} --min-accuracy desk=0.9")).succeeds();
    }
    eval("--sheet March").exits(2).says("was tuned on about 200 of these 200 cases");
}

#[test]
fn a_calibrated_entry_reproduces_however_scant_unless_its_requests_are_now_read_differently() {
    let reproduce = |name: &str| {
        let mut command = d3pack();
        command.current_dir(fixtures_dir().with_file_name("format-2").join("calibrated"));
        command.args(["reproduce", &format!("{name}.json"), "--calibrate", &format!("{name}.jsonl")]);
        command
    };
    reproduce("scant").succeeds();
    for (name, cause) in
        [("special-token", "stays text"), ("transparent", "images[0] is shown as people see it")]
    {
        reproduce(name).exits(2).says("would now be read differently").says(cause);
    }
}
