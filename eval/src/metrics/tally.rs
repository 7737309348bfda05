//! Each question beside its reply and its label, and the count of those that are right.

use d3pack_sheets::Position;
use serde::Serialize;
use serde_json::Value;

use crate::results::{Record, Reply};
use crate::{Case, Label, cases, likeliest};

/// The standard normal's two-sided 95% point.
pub(super) const Z: f64 = 1.959_963_984_540_054;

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

/// One question of one case, and a model's reply.
#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    case: &'a Case,
    pub label: &'a Label,
    reply: &'a Reply,
}

impl<'a> Asked<'a> {
    /// Every question that has options.
    pub(super) fn all(cases: &'a [Case], records: &'a [Record]) -> impl Iterator<Item = Self> {
        let of_case = |(case, record): (&'a Case, &'a Record)| {
            case.labels.iter().zip(&record.answers).map(move |(label, reply)| Self { case, label, reply })
        };
        cases.iter().zip(records).flat_map(of_case).filter(|asked| !asked.label.options.is_empty())
    }

    pub(super) fn place(&self) -> Place {
        Place {
            position: self.case.position,
            id: self.case.id.clone(),
            question: self.label.question.clone(),
        }
    }

    pub(super) fn probabilities(&self) -> Option<&'a [f64]> {
        match self.reply {
            Reply::Answered { probabilities, .. } => Some(probabilities),
            Reply::Failed { .. } => None,
        }
    }

    pub(super) fn failure(&self) -> Option<Unanswered> {
        let Reply::Failed { error, hint } = self.reply else { return None };
        Some(Unanswered { place: self.place(), message: error.clone(), hint: hint.clone() })
    }

    pub(super) fn is_right(&self) -> bool {
        self.probabilities().is_some_and(|odds| self.label.gold == Some(likeliest(odds)))
    }

    pub(super) fn wrong(&self) -> Option<Wrong> {
        let odds = self.probabilities().filter(|_| !self.is_right())?;
        let options = &self.label.options;
        let gold = options[self.label.gold?].clone();
        let answer = likeliest(odds);
        Some(Wrong { place: self.place(), gold, answer: options[answer].clone(), probability: odds[answer] })
    }
}

impl Tally {
    /// There is at least one.
    pub(super) fn of(labelled: &[Asked]) -> Self {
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

pub(super) fn per(total: f64, count: usize) -> Option<f64> {
    (count > 0).then(|| total / count as f64)
}
