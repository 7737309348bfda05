//! Cases with their right answers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use d3pack_base::{Error, Result, text};
use d3pack_runtime::Request;
use serde_json::{Map, Value, json};

use crate::Questions;
use crate::cases::{all, contents, requests, require_valid};

const GOLD_HINT: &str = r#"a label is a choice's key, true or false, or a score's level by its text or its number from 0, as in "gold": {"team": "billing", "urgent": true, "severity": 2}; leave out one that is not known"#;

/// One request with its labels.
pub struct Case {
    pub line: usize,
    /// Null if it has none.
    pub id: Value,
    pub request: Request,
    /// One for each question, in request order.
    pub labels: Vec<Label>,
    /// Of all that the model is shown, media files included. Labels are left out, so mending one reruns nothing.
    pub sha256: String,
}

/// One question's right answer.
pub struct Label {
    pub question: String,
    /// Each option as a label names it, in the order of the probabilities. A box or a track has none.
    pub options: Vec<Value>,
    /// None if this case leaves the question unlabelled.
    pub gold: Option<usize>,
}

/// The cases of one file.
pub struct Labelled {
    pub cases: Vec<Case>,
    /// What may be a mistake in the labels.
    pub warnings: Vec<String>,
}

/// The two things that a score's label may be, when it is text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reading {
    Number,
    Text,
}

/// For each score, the readings that are the only possible one for some label of the file.
type Readings = BTreeMap<String, BTreeSet<Reading>>;

/// Reads every case, or lists the lines that are wrong. Unless `is_scored`, no label is needed.
pub fn read(path: &Path, questions: Option<&Questions>, is_scored: bool) -> Result<Labelled> {
    let requests = requests(path, &contents(path)?, questions)?;
    let mut readings = Readings::new();
    for (_, request) in &requests {
        for (id, given) in given_labels(request, questions).unwrap_or_default() {
            match levels(&given, &request.question(&id)) {
                (Some(_), None) => _ = readings.entry(id).or_default().insert(Reading::Number),
                (None, Some(_)) => _ = readings.entry(id).or_default().insert(Reading::Text),
                _ => {}
            }
        }
    }
    let case = |(line, request): (usize, Request)| {
        let on_line = |error: Error| error.at(format!("line {line}"));
        if is_scored {
            require_options(&request).map_err(on_line)?;
        }
        let labels = labels(&request, questions, &readings).map_err(on_line)?;
        let fingerprint = request.fingerprint().map_err(|error| {
            on_line(error).with_hint("give media as data URLs, or as paths from the label file's folder")
        })?;
        Ok(Case {
            line,
            id: request.extra("id").unwrap_or_default(),
            request,
            labels,
            sha256: fingerprint.whole,
        })
    };
    let cases = all(path, requests.into_iter().map(case))?;
    if !is_scored {
        return Ok(Labelled { cases, warnings: Vec::new() });
    }
    require_labels(&cases, questions).map_err(|error| error.at(format!("`{}`", path.display())))?;
    Ok(Labelled { warnings: warnings(&cases, &readings, questions), cases })
}

fn require_options(request: &Request) -> Result<()> {
    request.question_ids().find(|id| request.locates(id)).map_or(Ok(()), |id| {
        let kind = &request.question(id)["type"];
        Err(Error::input(format!("the question {id:?} is a {kind}, which has no right option to score"))
            .with_hint("keep only choice, noul and score questions; `d3run ask --draw` shows boxes"))
    })
}

/// A question that no case even names is more likely misspelt than unlabelled.
fn require_labels(cases: &[Case], questions: Option<&Questions>) -> Result<()> {
    let is_named = |id: &str| {
        let names =
            |case: &Case| given_labels(&case.request, questions).is_ok_and(|given| given.contains_key(id));
        cases.iter().any(names) || cases.iter().all(|case| case.request.question(id).is_null())
    };
    if let Some(id) = questions.into_iter().flat_map(Questions::ids).find(|id| !is_named(id)) {
        return Err(Error::input(format!(
            "no column or label is called {id:?}, which is one of the questions"
        ))
        .with_hint("name its labels after it, give it an empty column, or take it out of the questions"));
    }
    match cases.iter().flat_map(|case| &case.labels).any(|label| label.gold.is_some()) {
        true => Ok(()),
        false => Err(Error::input("no case has a label").with_hint(GOLD_HINT)),
    }
}

fn warnings(cases: &[Case], readings: &Readings, questions: Option<&Questions>) -> Vec<String> {
    let labels = || cases.iter().flat_map(|case| &case.labels);
    let may_count_from_one = |(id, seen): &(&String, &BTreeSet<_>)| {
        questions.is_some()
            && seen.contains(&Reading::Number)
            && !labels().any(|label| label.question == **id && label.gold == Some(0))
    };
    let shifted = readings.iter().filter(may_count_from_one).map(|(id, _)| {
        format!("no label of {id:?} is 0; levels count from 0, so if these count from 1, write each level's text instead")
    });
    let unlabelled = labels().filter(|label| label.gold.is_none()).count();
    let left_out = (unlabelled > 0)
        .then(|| format!("{unlabelled} of {} questions have no label, and are not scored", labels().count()));
    shifted.chain(left_out).collect()
}

/// Those under `gold`. A case without that, whose questions are shared, may have each under its question's id.
fn given_labels(request: &Request, questions: Option<&Questions>) -> Result<Map<String, Value>> {
    match request.extra("gold").unwrap_or_default() {
        Value::Object(gold) => Ok(gold),
        Value::Null => {
            let ids = request.question_ids().filter(|_| questions.is_some());
            Ok(ids.filter_map(|id| Some((id.into(), request.extra(id)?))).collect())
        }
        _ => Err(Error::input("`gold` is not an object").with_hint(GOLD_HINT)),
    }
}

fn labels(request: &Request, questions: Option<&Questions>, readings: &Readings) -> Result<Vec<Label>> {
    require_valid(request)?;
    let gold = given_labels(request, questions)?;
    if let Some((id, _)) = gold.iter().find(|(id, given)| !given.is_null() && request.question(id).is_null())
    {
        return Err(Error::input(format!("`gold` labels {id:?}, which is not one of the questions"))
            .with_hint(GOLD_HINT));
    }
    let label = |id: &str| {
        let question = request.question(id);
        let options = options(&question);
        let given = gold
            .get(id)
            .filter(|given| !given.is_null() && !spelled(given).is_empty() && !options.is_empty());
        let position = |given: &Value| {
            position(given, &question, &options, readings.get(id)).map_err(|error| {
                Error::input(format!("the label of {id:?} is {given}, {error}"))
                    .with_hint(error.hint().unwrap_or(GOLD_HINT))
            })
        };
        Ok(Label { question: id.into(), gold: given.map(position).transpose()?, options })
    };
    request.question_ids().map(label).collect()
}

fn options(question: &Value) -> Vec<Value> {
    match (question["type"].as_str(), &question["criteria"]) {
        (Some("choice"), Value::Object(options)) => options.keys().map(|key| json!(key)).collect(),
        (Some("score"), Value::Array(levels)) => (0..levels.len()).map(|level| json!(level)).collect(),
        (Some("box" | "track"), _) => Vec::new(),
        _ => vec![json!(false), json!(true)],
    }
}

/// A label as people compare them: in any letter case, and with `2.0` or `2,0` as `2`.
fn spelled(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
    match text.split_once(['.', ',']) {
        Some((whole, "0" | "00")) if whole.parse::<i64>().is_ok() => whole.into(),
        _ => text,
    }
}

/// The one that `given` is exactly, or else the only one that is spelt like it.
fn find(given: &Value, among: &[Value]) -> Option<usize> {
    let mut alike = (0..among.len()).filter(|&index| spelled(&among[index]) == spelled(given));
    among
        .iter()
        .position(|option| option == given)
        .or_else(|| alike.next().filter(|_| alike.next().is_none()))
}

/// The level of a score that `given` is as a number from 0, and as a level's text.
fn levels(given: &Value, question: &Value) -> (Option<usize>, Option<usize>) {
    let Some(texts) = question["criteria"].as_array() else { return (None, None) };
    (find(given, &options(question)), find(given, texts).filter(|_| given.is_string()))
}

fn position(
    given: &Value,
    question: &Value,
    options: &[Value],
    readings: Option<&BTreeSet<Reading>>,
) -> Result<usize> {
    let found = match (question["type"].as_str(), levels(given, question)) {
        (Some("noul"), _) => match spelled(given).as_str() {
            "false" | "no" | "n" | "0" => Some(0),
            "true" | "yes" | "y" | "1" => Some(1),
            _ => None,
        },
        // With levels "1" to "5", "2" could be either. Only the file's other labels can tell.
        (_, (Some(number), Some(text))) if number != text => {
            match Vec::from_iter(readings.into_iter().flatten())[..] {
                [Reading::Number] => Some(number),
                [Reading::Text] => Some(text),
                _ => {
                    return Err(Error::input("which is both one level's text and another's number from 0")
                    .with_hint(r#"give the levels texts that are not bare numbers, such as "2 stars", and label with those"#));
                }
            }
        }
        (Some("score"), (number, text)) => number.or(text),
        _ => find(given, options),
    };
    found.ok_or_else(|| Error::input(format!("not one of {}", text::join(options, ", "))))
}
