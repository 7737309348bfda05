//! `--layout compact`: its files, and prompts that share a call.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::seeded::{Random, cases};
use d3pack_testkit::{Recipe, Requests, SharedState};
use serde_json::{Value, json};

use super::support::{probabilities, read_json};

const EXACT: &str = "--backend mil --precision fp32";

fn ask(scratch: &Scratch, flags: &str, requests: &[Value]) -> Vec<Value> {
    let path = scratch.join("requests.jsonl");
    fs::write(&path, d3pack_base::text::join(requests, "\n")).unwrap();
    scratch.d3run("ask", flags).arg(path).succeeds().json_lines()
}

fn noul(instructions: &str) -> Value {
    json!({"type": "noul", "instructions": instructions})
}

#[test]
fn every_backend_answers_as_transformers_does_and_d3manager_cannot_load_it() {
    // Rounding the embeddings moves these answers by up to 0.004, and a wrong mask by 0.05 or more.
    const LIMIT: f64 = 0.01;
    for recipe in ["uneven", "causal"] {
        let scratch = Scratch::with_checkpoint(&Recipe::named(recipe));
        scratch
            .convert("--layout compact --weights fp16 --buckets 256,1792 --patches 320 --check none")
            .succeeds();
        for (requests, flags) in [Requests::Text, Requests::Media]
            .into_iter()
            .flat_map(|set| [(set, "--backend mil"), (set, "--backend native")])
        {
            let responses = scratch.d3run("ask", flags).arg(requests.path()).succeeds().json_lines();
            assert_eq!(responses.len(), requests.lines().len());
            for (response, expected) in responses.iter().zip(requests.expected(recipe)) {
                for question in expected {
                    let distance =
                        question.distance(&probabilities(&response["answers"][&question.question]));
                    assert!(distance <= LIMIT, "{recipe} {flags} {}: {distance}", question.question);
                }
            }
        }
        assert!(read_json(&scratch.bundle().join("coreml_config.json")).get("text_buckets").is_none());
        assert!(read_json(&scratch.bundle().join("registry.json"))["memory"]["d3manager"].is_null());
    }
    let scratch = Scratch::with_checkpoint(&Recipe::named("turbo"));
    let recording = SharedState::of("turbo");
    scratch
        .convert(
            "--layout compact --weights fp16 --buckets 256,1024 --patches 320 --check none --part-size 100KB",
        )
        .succeeds();
    let gaps = recording.gaps(&scratch.d3run("ask", EXACT).arg(&recording.requests).succeeds().json_lines());
    assert!(gaps.probability <= LIMIT, "{gaps:?}");
}

/// Prompts of every length modulo a chunk, some with an image or a video, in any order and company.
#[test]
fn a_packed_question_gets_the_answer_that_it_gets_alone() {
    let picture = d3pack_testkit::fixtures_dir().with_file_name("host").join("media/rgb.png");
    for mode in ["causal", "noncausal_full_attention", "prefix_bidir", "prefix_causal"] {
        let scratch = Scratch::with_checkpoint(
            &Recipe::named("uneven").with_decision_config(json!({"attention_mode": mode})),
        );
        scratch.convert("--layout compact --buckets 320,1088 --patches 320 --check none").succeeds();
        let request = |case: usize| {
            let mut random = Random::new(mode, case);
            let question = |id: usize| (id.to_string(), noul(&"?".repeat(1 + random.below(70))));
            let questions: Value = (0..1 + case % 3).map(question).collect();
            let mut request = json!({"state": "~".repeat(case % 64) + &"x y".repeat(random.below(30)), "questions": questions});
            match random.below(8) {
                0 => request["images"] = json!([picture]),
                1 => request["videos"] = json!([[picture, picture]]),
                _ => {}
            }
            request
        };
        let requests: Vec<_> = (0..cases(64)).map(request).collect();
        // The native engine runs no graph, and gives the same bits in any company.
        let alone = ask(&scratch, "--backend native --precision fp32", &requests);
        assert_eq!(ask(&scratch, "--backend native --precision fp32", &requests[5..6]), alone[5..6]);
        let reversed: Vec<_> = requests.iter().rev().step_by(3).cloned().collect();
        let companies = [
            (ask(&scratch, EXACT, &requests), alone.clone()),
            (ask(&scratch, EXACT, &reversed), alone.iter().rev().step_by(3).cloned().collect()),
            (ask(&scratch, EXACT, &requests[..1]), alone[..1].to_vec()),
        ];
        for (found, expected) in companies {
            let all = |responses: &[Value]| {
                Vec::from_iter(
                    responses
                        .iter()
                        .flat_map(|response| response["answers"].as_object().unwrap().values())
                        .flat_map(probabilities),
                )
            };
            let gap = d3pack_base::Gap::between(&all(&expected), &all(&found));
            assert!(!gap.exceeds(1e-5), "{mode}: {gap}");
        }
    }
}

#[test]
fn a_prompt_that_overflows_spoils_no_other() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    scratch.convert("--layout compact --buckets 512 --patches none --check none").succeeds();
    let [good, bad] = ["fine", "~"].map(|state| json!({"state": state, "questions": {"q": noul("Is it?")}}));
    let alone = ask(&scratch, EXACT, std::slice::from_ref(&good));
    let vocabulary = read_json(&scratch.bundle().join("tokenizer.json"));
    let config = read_json(&scratch.bundle().join("coreml_config.json"));
    let [token, rows, width] =
        [&vocabulary["model"]["vocab"]["~"], &config["vocab_size"], &config["hidden_size"]]
            .map(|number| number.as_u64().unwrap() as usize);
    let path = scratch.bundle().join("embeddings.i8");
    let mut table = fs::read(&path).unwrap();
    table[rows * width + 2 * token..][..2].copy_from_slice(&half::f16::INFINITY.to_le_bytes());
    fs::remove_file(&path).and_then(|()| fs::write(&path, table)).unwrap();
    let responses = ask(&scratch, &format!("{EXACT} --no-file-check"), &[bad, good]);
    assert_eq!(responses[0]["answers"]["q"]["error"], "invalid_model_output");
    assert_eq!(responses[1], alone[0]);
}

#[test]
fn ten_questions_take_one_call_and_a_pipe_is_answered_at_once() {
    let questions: Value = (0..10).map(|id| (id.to_string(), noul("Is it urgent?"))).collect();
    let request = json!({"state": "The site is down.", "questions": questions});
    for (layout, calls) in [("d3manager", 10), ("compact", 1)] {
        let scratch = Scratch::with_demo_bundle(&format!(
            "--layout {layout} --buckets 1536 --patches none --check none"
        ));
        fs::write(scratch.join("ten.json"), request.to_string()).unwrap();
        let report = scratch
            .d3run("bench", "--runs 0 --json --requests")
            .arg(scratch.join("ten.json"))
            .succeeds()
            .json();
        assert_eq!(report["padding"]["current"]["calls"], calls);

        let mut ask = scratch
            .d3run("ask", "- --backend mil")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut input = ask.stdin.take().unwrap();
        let mut output = BufReader::new(ask.stdout.take().unwrap()).lines();
        for (line, reply) in [
            (json!({"questions": {"q": noul("Is it?")}}).to_string(), "answers"),
            ("{}".into(), "invalid_request"),
        ] {
            writeln!(input, "{line}").unwrap();
            assert!(output.next().unwrap().unwrap().contains(reply));
        }
        drop(input);
        assert_eq!(ask.wait().unwrap().code(), Some(2));
    }
}

#[test]
fn eval_packs_its_cases_and_scores_them_as_the_native_engine_does() {
    let scratch = Scratch::with_demo_bundle("--layout compact --buckets 1024 --patches 1024 --check none");
    let score = |flags: &str| {
        let mut eval = scratch.d3pack("eval", &format!("--json --fresh --precision fp32 {flags}"));
        let results = scratch.join("results.jsonl");
        eval.arg(d3pack_testkit::demo_dir().join("heldout.jsonl"))
            .arg("--results")
            .arg(results)
            .succeeds()
            .json()["bundle"]
            .take()
    };
    let packed = score("--backend mil");
    let alone = score("--backend native");
    assert!(
        packed["correct"] == alone["correct"]
            && (packed["brier"].as_f64().unwrap() - alone["brier"].as_f64().unwrap()).abs() < 1e-5,
        "{packed}\n{alone}"
    );
}
