//! A JSON state must give the prompt that its `json.dumps` gives, and be refused where Python refuses it.

use d3pack_runtime::{Model, Request};
use d3pack_testkit::demo_dir;
use d3pack_testkit::seeded::{Random, cases};
use serde_json::json;

use crate::{module, python};

#[test]
fn a_json_state_reads_as_python_prints_it() {
    let generator = module("prompt_json", include_str!("prompt_json.py"));
    let model = Model::open_checkpoint(&demo_dir().join("checkpoint")).unwrap();
    let tokens = |request| model.prompter().tokens(&request).unwrap();
    let total = cases(2000);
    let mut refused = 0;
    for case in 0..total {
        let seed = Random::new("json", case).bits();
        let (text, expected): (String, Option<String>) =
            python(|py| generator.call_method1(py, "case", (seed,))?.extract(py));
        match (Request::parse(&text), expected) {
            (Ok(request), Some(state)) => {
                let plain = json!({"state": state, "questions": {"q": {"type": "noul"}}});
                let found = tokens(request);
                assert!(!found.has_errors(), "case {case}: {found:?}");
                assert!(
                    found == tokens(Request::from_value(&plain).unwrap()),
                    "case {case}: {text:?} is {state:?}"
                );
            }
            (Err(_), None) => refused += 1,
            (ours, theirs) => panic!("case {case}: {text:?} is {theirs:?} to Python, but {ours:?} here"),
        }
    }
    assert!((total / 10..total / 2).contains(&refused), "{refused} of {total} were invalid");
}
