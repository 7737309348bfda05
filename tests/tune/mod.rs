//! `d3pack tune`, and what every other command makes of a tuned bundle.

mod answers;
mod fitting;

use std::fs;
use std::path::Path;
use std::process::Command;

use d3pack_base::files;
use d3pack_testkit::cli::{Run, Scratch, d3pack, d3run};
use d3pack_testkit::demo_dir;
use serde_json::{Value, json};

const SMALL: &str = "--buckets 256 --patches none --check none";
const TICKET: &str = "I was charged twice for my subscription.";
const TUNE: &str = "tune bundle train.csv --questions questions.json --out tuned";

/// The demo knows the teams in one order only, so in this one it is mostly wrong.
fn weak_question() -> Value {
    let criteria = json!({"shipping": null, "billing": null, "login": null, "outage": null});
    json!({"type": "choice", "instructions": "Which team should handle this ticket?", "criteria": criteria})
}

fn good_question() -> Value {
    json!({"type": "noul", "instructions": "Is it urgent?"})
}

/// Writes `questions.json`, and the demo's held-out tickets as `train.csv` and `test.csv`, which share no sentence.
pub fn write_sheets(folder: &Path) {
    let heldout = fs::read_to_string(demo_dir().join("heldout.jsonl")).unwrap();
    let cases = heldout.lines().map(|line| line.parse::<Value>().unwrap());
    let mut sheets = [0; 2].map(|_| "state,team,urgent\n".to_owned());
    for (place, case) in cases.filter(|case| case["gold"]["team"].is_string()).enumerate() {
        let row = format!("{},{},{}\n", case["state"], case["gold"]["team"], case["gold"]["urgent"]);
        sheets[usize::from(place / 2 % 3 == 0)] += &row;
    }
    fs::write(folder.join("train.csv"), &sheets[0]).unwrap();
    fs::write(folder.join("test.csv"), &sheets[1]).unwrap();
    let questions = json!({"team": weak_question(), "urgent": good_question()});
    fs::write(folder.join("questions.json"), questions.to_string()).unwrap();
}

fn with_sheets(scratch: Scratch) -> Scratch {
    write_sheets(&scratch.join(""));
    scratch
}

fn inside(scratch: &Scratch, mut program: Command, arguments: &str) -> Command {
    program.current_dir(scratch.join("")).args(arguments.split_whitespace()).with_own_cache(scratch);
    program
}

fn run(scratch: &Scratch, arguments: &str) -> Command {
    inside(scratch, d3pack(), arguments)
}

/// The answers of a bundle to these questions about one ticket.
fn ask(scratch: &Scratch, bundle_and_flags: &str, questions: Value, status: i32) -> Value {
    let request = json!({"state": TICKET, "questions": questions});
    fs::write(scratch.join("request.json"), request.to_string()).unwrap();
    inside(scratch, d3run(), &format!("ask {bundle_and_flags} request.json")).exits(status).json()["answers"]
        .take()
}
