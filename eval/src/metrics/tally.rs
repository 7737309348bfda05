//! Each question beside its reply and its label, and the count of those that are right.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use d3pack_sheets::Position;
use serde::Serialize;
use serde_json::Value;

use crate::results::{Record, Reply};
use crate::{Case, Label, cases, likeliest};

/// The standard normal's two-sided 95% point.
const Z: f64 = 1.959_963_984_540_054;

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
    /// The accuracy of always giving each question's commonest label.
    pub baseline: f64,
    /// Whether the accuracy is above that by more than chance explains, at 95%.
    pub beats_baseline: bool,
    /// The squared error summed over the options, from 0 to 2, averaged over those that were answered.
    pub brier: Option<f64>,
}

/// The accuracy after, less that before.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub difference: f64,
    /// Agresti and Min's for paired proportions, at 95%. Unlike the plain one, it has a width when nothing flips.
    pub interval: [f64; 2],
    /// The questions that became right, and those that became wrong.
    pub fixed: usize,
    pub broken: usize,
}

impl Difference {
    /// From whether each question was right before, and after. None if there is none.
    pub fn of(outcomes: impl Iterator<Item = (bool, bool)> + Clone) -> Option<Self> {
        let count = |outcome| outcomes.clone().filter(|&own| own == outcome).count();
        let fixed = count((false, true));
        let broken = count((true, false));
        let all = outcomes.count();
        // Half a question is added to each of the four cells.
        let gain = fixed as f64 - broken as f64;
        let padded = all as f64 + 2.0;
        let reach = Z * ((fixed + broken + 1) as f64 - gain * gain / padded).sqrt();
        let interval = [-reach, reach].map(|reach| ((gain + reach) / padded).clamp(-1.0, 1.0));
        Some(Self { difference: per(gain, all)?, interval, fixed, broken })
    }

    /// Whether chance is unlikely to explain the gain.
    pub fn is_rise(&self) -> bool {
        self.interval[0] > 0.0
    }

    pub fn is_fall(&self) -> bool {
        self.interval[1] < 0.0
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [difference, low, high] =
            [self.difference, self.interval[0], self.interval[1]].map(|share| 100.0 * share);
        write!(f, "{difference:+.1} points (95%: {low:+.1} to {high:+.1})")
    }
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
    pub case: &'a Case,
    pub label: &'a Label,
    pub reply: &'a Reply,
}

impl<'a> Asked<'a> {
    /// Every question that has options.
    pub(super) fn all(cases: &'a [Case], records: &'a [Arc<Record>]) -> impl Iterator<Item = Self> {
        Self::every(cases, records).filter(|asked| !asked.label.options.is_empty())
    }

    /// Boxes and tracks too.
    pub(super) fn every(cases: &'a [Case], records: &'a [Arc<Record>]) -> impl Iterator<Item = Self> {
        let of_case = |(case, record): (&'a Case, &'a Arc<Record>)| {
            case.labels.iter().zip(&record.answers).map(move |(label, reply)| Self { case, label, reply })
        };
        cases.iter().zip(records).flat_map(of_case)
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
        let Reply::Failed { error, hint, .. } = self.reply else { return None };
        Some(Unanswered { place: self.place(), message: error.clone(), hint: hint.clone() })
    }

    pub(super) fn is_answered(&self) -> bool {
        self.probabilities().is_some()
    }

    /// The probability of its answer.
    pub(super) fn sureness(&self) -> Option<f64> {
        self.probabilities().map(|odds| odds[likeliest(odds)])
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
        let guessed = guesses(labelled);
        Self {
            baseline: guessed.iter().filter(|(is_right, _)| *is_right).count() as f64 / count,
            beats_baseline: Difference::of(guessed.iter().copied()).is_some_and(|gain| gain.is_rise()),
            labelled: labelled.len(),
            correct,
            accuracy,
            accuracy_interval,
            brier: per(errors.iter().sum(), errors.len()),
        }
    }
}

/// For each, whether its question's commonest label is right, and whether the model is.
fn guesses(labelled: &[Asked]) -> Vec<(bool, bool)> {
    let of_question = |own: Vec<Asked>| {
        let labels =
            Vec::from_iter(own.iter().map(|asked| Some(asked.label.options[asked.label.gold?].to_string())));
        let mut counts = BTreeMap::new();
        labels.iter().for_each(|label| *counts.entry(label).or_insert(0) += 1);
        let commonest = counts.into_iter().max_by_key(|&(_, count)| count).map(|(label, _)| label);
        Vec::from_iter(
            labels.iter().zip(own).map(|(label, asked)| (Some(label) == commonest, asked.is_right())),
        )
    };
    by_question(labelled, |asked| asked).into_iter().flat_map(of_question).collect()
}

/// By id, in the order that they first appear.
pub(super) fn by_question<'a, T: Copy>(all: &[T], asked: fn(&T) -> &Asked<'a>) -> Vec<Vec<T>> {
    let mut groups = Vec::<Vec<_>>::new();
    let mut places = HashMap::new();
    for own in all {
        let place = *places.entry(&asked(own).label.question).or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(*own);
    }
    groups
}

pub(super) fn per(total: f64, count: usize) -> Option<f64> {
    (count > 0).then(|| total / count as f64)
}
