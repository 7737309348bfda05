//! Chooses which of the numbered links on a screenshot leads towards a goal.
//!
//! `cargo run -p d3pack-runtime --example choose_link -- BUNDLE page.png 12 "Find the prices"`

use std::env;
use std::error::Error;

use d3pack_runtime::{Answer, Model, Options, Request};
use serde_json::{Map, Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let [bundle, screenshot, links, goal] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: choose_link BUNDLE SCREENSHOT NUMBER_OF_LINKS GOAL".into());
    };
    let links: Map<_, _> =
        (1..=links.parse::<u8>()?).map(|number| (format!("link {number}"), Value::Null)).collect();
    let request = Request::from_value(&json!({
        "state": {"goal": goal},
        "images": [screenshot],
        "questions": {
            "next": {"type": "choice", "instructions": "Which numbered link leads to the goal?", "criteria": links},
        },
    }))?;
    let mut model = Model::open(bundle.as_ref(), &Options::default())?;
    match model.answer(&request)?.get("next") {
        Some(Ok(Answer::Choice { choice, confidence, .. })) => {
            println!("{choice} (confidence {confidence:.2})")
        }
        Some(Err(error)) => return Err(error.to_string().into()),
        _ => unreachable!("a choice gets a choice or an error"),
    }
    Ok(())
}
