//! From replies and labels to figures.

mod comparison;
mod question;

use std::collections::HashMap;

use d3pack_sheets::Position;
use serde::Serialize;
use serde_json::Value;

pub use self::comparison::{Comparison, Difference, Flip, compare};
pub use self::question::{Bin, OptionScores, QuestionScores, Threshold};
use crate::labels::{Case, Label};
use crate::results::{Record, Reply};
use crate::{cases, likeliest};

/// The standard normal's two-sided 95% point.
const Z: f64 = 1.959_963_984_540_054;

/// A finished evaluation.
#[derive(Clone, Debug, Serialize)]
pub struct Evaluated {
    pub name: String,
    pub bundle_digest: String,
    /// That the bundle failed its checks, if it did.
    pub warnings: Vec<String>,
    /// How the bundle is stored and was run, in words.
    pub setting: String,
    pub cases: usize,
    /// Those that have a label.
    pub questions: usize,
    pub bundle: Scores,
    /// Null without a checkpoint, as is `comparison`.
    pub source: Option<Scores>,
    pub comparison: Option<Comparison>,
}

/// How one model did on the labelled questions.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Scores {
    #[serde(flatten)]
    pub overall: Tally,
    /// Over the requests whose every question was answered.
    pub median_latency_ms: Option<f64>,
    pub failures: Vec<Unanswered>,
    /// By id, in the order that they first appear.
    pub by_question: Vec<QuestionScores>,
    /// The surest first, since those are often wrong labels.
    pub wrong: Vec<Wrong>,
}

/// How some labelled questions went.
#[derive(Clone, Debug, Serialize)]
pub struct Tally {
    pub labelled: usize,
    /// Those whose likeliest option is their label.
    pub correct: usize,
    /// One that failed counts as wrong.
    pub accuracy: f64,
    /// Wilson's, at 95%.
    pub accuracy_interval: [f64; 2],
    /// The squared error summed over the options, from 0 to 2, averaged over those that were answered.
    pub brier: Option<f64>,
}

/// One question of one case.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    #[serde(rename = "line")]
    pub position: Position,
    /// The case's, or null.
    pub id: Value,
    pub question: String,
}

/// A question that a model did not answer.
#[derive(Clone, Debug, Serialize)]
pub struct Unanswered {
    #[serde(flatten)]
    pub place: Place,
    pub message: String,
    /// The next step, or null if the message has it.
    pub hint: Option<String>,
}

impl Unanswered {
    /// The message, and then the hint.
    pub fn explanation(&self) -> String {
        let hint = self.hint.as_ref().map(|hint| format!(" (hint: {hint})"));
        format!("{}{}", self.message, hint.unwrap_or_default())
    }
}

/// A question whose answer is not its label. Options are written as labels are.
#[derive(Clone, Debug, Serialize)]
pub struct Wrong {
    #[serde(flatten)]
    pub place: Place,
    pub gold: Value,
    pub answer: Value,
    /// That of the answer.
    pub probability: f64,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, {}", cases::name(self.position.to_string(), &self.id), self.question)
    }
}

/// An option as people read it.
pub fn option_text(option: &Value) -> String {
    option.as_str().map_or_else(|| option.to_string(), String::from)
}

/// One question of one case, and a model's reply.
#[derive(Clone, Copy)]
struct Asked<'a> {
    case: &'a Case,
    label: &'a Label,
    reply: &'a Reply,
}

impl<'a> Asked<'a> {
    /// Every question that has options.
    fn all(cases: &'a [Case], records: &'a [Record]) -> impl Iterator<Item = Self> {
        let of_case = |(case, record): (&'a Case, &'a Record)| {
            case.labels.iter().zip(&record.answers).map(move |(label, reply)| Self { case, label, reply })
        };
        cases.iter().zip(records).flat_map(of_case).filter(|asked| !asked.label.options.is_empty())
    }

    fn place(&self) -> Place {
        Place {
            position: self.case.position,
            id: self.case.id.clone(),
            question: self.label.question.clone(),
        }
    }

    fn probabilities(&self) -> Option<&'a [f64]> {
        match self.reply {
            Reply::Answered { probabilities } => Some(probabilities),
            Reply::Failed { .. } => None,
        }
    }

    fn failure(&self) -> Option<Unanswered> {
        let Reply::Failed { error, hint } = self.reply else { return None };
        Some(Unanswered { place: self.place(), message: error.clone(), hint: hint.clone() })
    }

    fn is_right(&self) -> bool {
        self.probabilities().is_some_and(|odds| self.label.gold == Some(likeliest(odds)))
    }

    fn wrong(&self) -> Option<Wrong> {
        let odds = self.probabilities().filter(|_| !self.is_right())?;
        let options = &self.label.options;
        let gold = options[self.label.gold?].clone();
        let answer = likeliest(odds);
        Some(Wrong { place: self.place(), gold, answer: options[answer].clone(), probability: odds[answer] })
    }
}

impl Tally {
    /// There is at least one.
    fn of(labelled: &[Asked]) -> Self {
        let squared_error = |asked: &Asked| {
            let errors = asked.probabilities()?.iter().enumerate();
            Some(
                errors
                    .map(|(option, p)| (p - f64::from(Some(option) == asked.label.gold)).powi(2))
                    .sum::<f64>(),
            )
        };
        let errors: Vec<_> = labelled.iter().filter_map(squared_error).collect();
        let correct = labelled.iter().filter(|asked| asked.is_right()).count();
        let count = labelled.len() as f64;
        let accuracy = correct as f64 / count;
        let reach = Z * (count * accuracy * (1.0 - accuracy) + Z * Z / 4.0).sqrt();
        let accuracy_interval = [-reach, reach]
            .map(|reach| ((correct as f64 + Z * Z / 2.0 + reach) / (count + Z * Z)).clamp(0.0, 1.0));
        Self {
            labelled: labelled.len(),
            correct,
            accuracy,
            accuracy_interval,
            brier: per(errors.iter().sum(), errors.len()),
        }
    }
}

/// `records` has one for each case, and some case has a label.
pub fn score(cases: &[Case], records: &[Record]) -> Scores {
    let labelled: Vec<_> = Asked::all(cases, records).filter(|asked| asked.label.gold.is_some()).collect();
    let mut groups = Vec::<Vec<_>>::new();
    let mut places = HashMap::new();
    for asked in &labelled {
        let place = *places.entry(&asked.label.question).or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(*asked);
    }
    let mut wrong: Vec<_> = labelled.iter().filter_map(Asked::wrong).collect();
    wrong.sort_by(|a, b| b.probability.total_cmp(&a.probability));
    let is_whole =
        |record: &&Record| record.answers.iter().all(|reply| matches!(reply, Reply::Answered { .. }));
    Scores {
        overall: Tally::of(&labelled),
        median_latency_ms: median(
            records.iter().filter(is_whole).map(|record| record.seconds * 1e3).collect(),
        ),
        failures: labelled.iter().filter_map(Asked::failure).collect(),
        by_question: groups.iter().map(|group| QuestionScores::of(group)).collect(),
        wrong,
    }
}

/// Every question with options that a model failed, labelled or not.
pub fn unanswered<'a>(cases: &'a [Case], records: &'a [Record]) -> impl Iterator<Item = Unanswered> + 'a {
    Asked::all(cases, records).filter_map(|asked| asked.failure())
}

fn per(total: f64, count: usize) -> Option<f64> {
    (count > 0).then(|| total / count as f64)
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len().checked_sub(1)? / 2)? + values[values.len() / 2]) / 2.0)
}
