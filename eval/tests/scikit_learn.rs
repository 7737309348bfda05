//! The metrics, against what `fixtures/metrics/record.py` recorded.

use std::sync::Arc;

use d3pack_base::{files, text};
use d3pack_eval::{Record, Reply, Side, labels, metrics};
use serde_json::{Value, json};

/// Everything in `expected` is in `found`.
fn assert_holds(found: &Value, expected: &Value, place: &str) {
    match expected {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, own)| assert_holds(&found[key], own, &format!("{place}/{key}")))
        }
        Value::Array(items) => {
            assert_eq!(found.as_array().unwrap().len(), items.len(), "{place}");
            items
                .iter()
                .enumerate()
                .for_each(|(index, own)| assert_holds(&found[index], own, &format!("{place}/{index}")));
        }
        Value::Number(number) => {
            assert!(
                found.as_f64().is_some_and(|found| (found - number.as_f64().unwrap()).abs() < 1e-12),
                "{place}: {found}, not {number}"
            );
        }
        other => assert_eq!(found, other, "{place}"),
    }
}

#[test]
fn every_figure_is_scikit_learns() {
    let recorded: Value =
        files::read_json(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/metrics/expected.json").as_ref())
            .unwrap();
    let columns = recorded["columns"].as_object().unwrap();
    let questions = json!({
        "team": {"type": "choice", "criteria": {"0": null, "1": null, "2": null, "3": null}},
        "urgent": {"type": "noul"},
        "size": {"type": "score", "criteria": ["small", "medium", "large"]},
    });
    let rows = 0..columns["team"]["gold"].as_array().unwrap().len();
    let case = |row: usize| json!({"questions": questions, "gold": Value::from_iter(columns.iter().map(|(id, own)| (id, own["gold"][row].clone())))});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text::join(rows.clone().map(case), "\n")).unwrap();
    let cases = labels::read(file.path(), None, true).unwrap().cases;
    let [before, after] = ["before", "after"].map(|when| {
        Vec::from_iter(rows.clone().map(|row| {
            let reply = |own: &Value| match serde_json::from_value(own[when][row].clone()).unwrap() {
                Some(probabilities) => Reply::of_probabilities(probabilities),
                None => Reply::Failed { error: "too long".into(), hint: None, is_of_request: false },
            };
            let answers = columns.values().map(reply);
            Arc::new(Record {
                key: String::new(),
                model: Side::Bundle,
                line: row + 1,
                seconds: 0.0,
                answers: answers.collect(),
            })
        }))
    });
    assert_holds(&json!(metrics::score(&cases, &after, None).by_question), &recorded["by_question"], "");
    assert_holds(
        &json!(metrics::compare(&cases, &before, &after).accuracy_difference),
        &recorded["difference"],
        "",
    );
}
