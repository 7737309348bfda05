//! The requests in `fixtures/models/shared-state`, and what Transformers answered with one full row per prompt.

use std::path::PathBuf;

use serde_json::Value;

use crate::fixtures::{fixtures_dir, read_lines};

/// The recording of one of [`crate::Recipe::SHARED_STATE`], or of `sharp-boxes`.
pub struct SharedState {
    /// The file of requests, one a line.
    pub requests: PathBuf,
    /// For each request, `input_tokens` and `answers`.
    pub expected: Vec<Value>,
}

/// The largest differences from a recording.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gaps {
    /// Of an option, or of being visible.
    pub probability: f64,
    /// Of a box's edge.
    pub edge: f64,
    /// Of a box's confidence.
    pub confidence: f64,
}

impl SharedState {
    /// Panics unless the recipe has been recorded.
    pub fn of(recipe: &str) -> Self {
        let file = |ending: &str| fixtures_dir().join(format!("shared-state/{recipe}.{ending}"));
        let lines = read_lines(&file("expected.jsonl"));
        let expected = lines.iter().map(|line| serde_json::from_str(line).expect("a recording is JSON"));
        Self { requests: file("jsonl"), expected: expected.collect() }
    }

    /// Asserts that these responses have the recorded usage, questions and times, and measures the rest.
    #[track_caller]
    pub fn gaps(&self, responses: &[Value]) -> Gaps {
        assert_eq!(responses.len(), self.expected.len());
        let mut gaps = Gaps::default();
        for (line, (response, expected)) in (1..).zip(responses.iter().zip(&self.expected)) {
            let found = entries(&response["answers"]);
            let recorded = entries(&expected["answers"]);
            assert!(found.keys().eq(recorded.keys()), "line {line}");
            for (answer, recorded) in found.values().zip(recorded.values()) {
                assert!(answer["error"].is_null(), "line {line}: {answer}");
                gaps.widen(answer, recorded);
            }
            assert_eq!(response["usage"]["input_tokens"], expected["input_tokens"], "line {line}");
        }
        gaps
    }
}

impl Gaps {
    fn widen(&mut self, answer: &Value, recorded: &Value) {
        let widen = |gap: &mut f64, found: &Value, recorded: &Value| {
            *gap = gap.max((found.as_f64().expect("a number") - recorded.as_f64().expect("a number")).abs());
        };
        let Some(moments) = recorded["moments"].as_array() else {
            let recorded = recorded["probabilities"].as_array().expect("probabilities");
            if answer["type"] == "noul" {
                return widen(&mut self.probability, &answer["noul"], &recorded[1]);
            }
            let found = entries(&answer["probabilities"]);
            assert_eq!(found.len(), recorded.len());
            return found.values().zip(recorded).for_each(|(a, b)| widen(&mut self.probability, a, b));
        };
        let found = answer["track"].as_array().map_or(std::slice::from_ref(answer), Vec::as_slice);
        assert_eq!(found.len(), moments.len());
        for (found, recorded) in found.iter().zip(moments) {
            assert_eq!(found.get("time"), recorded.get("time"));
            for (side, edge) in entries(&recorded["box"]) {
                widen(&mut self.edge, &found["box"][side], edge);
            }
            widen(&mut self.confidence, &found["confidence"], &recorded["confidence"]);
            if let Some(visible) = recorded.get("visible") {
                widen(&mut self.probability, &found["visible"], visible);
            }
        }
    }
}

fn entries(object: &Value) -> &serde_json::Map<String, Value> {
    object.as_object().unwrap_or_else(|| panic!("{object} is not an object"))
}
