//! A label file: requests, each with the right answers under `gold`.

use std::path::Path;

use d3pack_base::{Error, Result, text};
use d3pack_runtime::Request;
use serde_json::{Value, json};

use crate::cases::{all, contents, not_cases, requests, require_valid};
use crate::written::{self, Fields};

const GOLD_HINT: &str = r#"label every question, as in "gold": {"team": "billing", "urgent": true, "severity": 2}: a choice's key, true or false, or a score's level from 0"#;

/// One request with its labels.
pub struct Case {
    pub line: usize,
    pub request: Request,
    /// One for each question, in request order.
    pub labels: Vec<Label>,
    /// Of all that the model is shown, media files included. Labels are left out, so mending one reruns nothing.
    pub sha256: String,
}

/// One question's right answer.
pub struct Label {
    pub question: String,
    /// Each option as a label names it, in the order of the probabilities.
    pub options: Vec<Value>,
    pub gold: usize,
}

/// Reads every case, or lists the lines that are wrong.
pub fn read(path: &Path) -> Result<Vec<Case>> {
    let bytes = contents(path)?;
    let requests = requests(path, &bytes)?;
    let written = written::cases(&bytes).map_err(|error| error.at(format!("`{}`", path.display())))?;
    if requests.len() != written.len() {
        return Err(not_cases(path));
    }
    let case = |((line, request), fields): ((usize, Request), Fields)| {
        let on_line = |error: Error| error.at(format!("line {line}"));
        let labels = labels(&request, &fields).map_err(on_line)?;
        let fingerprint = request.fingerprint().map_err(|error| {
            on_line(error).with_hint("give media as data URLs, or as paths from the label file's folder")
        })?;
        Ok(Case { line, request, labels, sha256: fingerprint.whole })
    };
    all(path, requests.into_iter().zip(written).map(case))
}

fn field(fields: &Fields, name: &str) -> Result<Value> {
    let parsed = fields.get(name).map_or(Ok(Value::Null), |raw| serde_json::from_str(raw.get()));
    parsed.map_err(|cause| Error::input(format!("`{name}` cannot be read: {cause}")))
}

fn labels(request: &Request, fields: &Fields) -> Result<Vec<Label>> {
    let questions = field(fields, "questions")?;
    if let Some(id) =
        request.question_ids().find(|id| matches!(questions[id]["type"].as_str(), Some("box" | "track")))
    {
        return Err(Error::input(format!(
            "the question {id:?} is a {}, which has no right option to score",
            questions[id]["type"]
        ))
        .with_hint("keep only choice, noul and score questions; `d3run ask --draw` shows boxes"));
    }
    require_valid(request)?;
    let bad = |message: String| Error::input(message).with_hint(GOLD_HINT);
    let Some(Value::Object(gold)) = request.extra("gold") else {
        return Err(bad("there is no `gold` object".into()));
    };
    if let Some(id) = gold.keys().find(|id| request.question_ids().all(|known| known != *id)) {
        return Err(bad(format!("`gold` labels {id:?}, which is not one of the questions")));
    }
    let label = |id: &str| {
        let given = gold.get(id).ok_or_else(|| bad(format!("`gold` has no label for {id:?}")))?;
        let options = options(&questions[id]);
        let gold = position(given, &options, &questions[id]["criteria"]).ok_or_else(|| {
            bad(format!("the label of {id:?} is {given}, not one of {}", text::join(&options, ", ")))
        })?;
        Ok(Label { question: id.into(), options, gold })
    };
    request.question_ids().map(label).collect()
}

fn options(question: &Value) -> Vec<Value> {
    match (question["type"].as_str(), &question["criteria"]) {
        (Some("choice"), Value::Object(options)) => options.keys().map(|key| json!(key)).collect(),
        (Some("score"), Value::Array(levels)) => (0..levels.len()).map(|level| json!(level)).collect(),
        _ => vec![json!(false), json!(true)],
    }
}

/// Tables that hold every type of label in one column write `"true"`, `"2"` and `2.0`, so those count too.
fn position(given: &Value, options: &[Value], criteria: &Value) -> Option<usize> {
    let spelled = |value: &Value| match value {
        Value::String(text) => text.clone(),
        other => other.to_string().trim_end_matches(".0").to_owned(),
    };
    let position = options.iter().position(|option| match option {
        Value::Bool(_) => spelled(option).eq_ignore_ascii_case(&spelled(given)),
        _ => !given.is_null() && spelled(option) == spelled(given),
    })?;
    // With levels "1" to "5", the text "2" could be a level's name or another's index.
    let named = criteria.as_array().and_then(|levels| levels.iter().position(|level| level == given));
    (!given.is_string() || named.is_none_or(|named| named == position)).then_some(position)
}
