//! Triages pull requests, with two questions about each.
//!
//! `cargo run -p d3pack-runtime --example triage -- BUNDLE runtime/examples/pull-requests.jsonl`

use std::error::Error;
use std::{env, fs};

use d3pack_runtime::{Answer, Model, Options, Request};
use serde_json::{Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let [bundle, file] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: triage BUNDLE PULL_REQUESTS.jsonl".into());
    };
    let mut model = Model::open(bundle.as_ref(), &Options::default())?;
    let questions = json!({
        "kind": {
            "type": "choice",
            "instructions": "What kind of change is this?",
            "criteria": {"fix": "Corrects a fault", "feature": "Adds behaviour", "chore": "Docs or upkeep"},
        },
        "risky": {"type": "noul", "instructions": "Could it break existing users?"},
    });
    for line in fs::read_to_string(file)?.lines() {
        let pull: Value = serde_json::from_str(line)?;
        let response =
            model.answer(&Request::from_value(&json!({"state": pull, "questions": questions}))?)?;
        print!("#{}", pull["number"]);
        for (id, answer) in &response.answers {
            match answer {
                Ok(Answer::Choice { choice, confidence, .. }) => {
                    print!("  {choice} (confidence {confidence:.2})")
                }
                Ok(answer) => print!("  {id} {:.2}", answer.probabilities()[1]),
                Err(error) => print!("  {id} failed: {error}"),
            }
        }
        println!();
    }
    Ok(())
}
