//! From replies and labels to figures.

use serde::Serialize;
use serde_json::Value;

use crate::labels::{Case, Label};
use crate::results::{Record, Reply};
use crate::{AnswerPair, Drift, likeliest};

/// A finished evaluation.
#[derive(Clone, Debug, Serialize)]
pub struct Evaluated {
    pub name: String,
    pub bundle_digest: String,
    /// How the bundle is stored and was run, in words.
    pub setting: String,
    pub cases: usize,
    pub questions: usize,
    pub bundle: Scores,
    /// Null without a checkpoint, as is `comparison`.
    pub source: Option<Scores>,
    pub comparison: Option<Comparison>,
}

/// How one model did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// The questions whose likeliest option is their label.
    pub correct: usize,
    /// Over all questions, so one that failed counts as wrong.
    pub accuracy: f64,
    /// The squared error summed over the options, from 0 to 2, averaged over the answered questions.
    pub brier: Option<f64>,
    /// Over the requests whose every question was answered.
    pub median_latency_ms: Option<f64>,
    pub failures: Vec<Unanswered>,
}

/// A question that a model did not answer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Unanswered {
    pub line: usize,
    pub question: String,
    pub message: String,
}

/// The bundle against its source, on the questions that both answered.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    pub questions: usize,
    /// The share of them with the same likeliest option.
    pub agreement: Option<f64>,
    /// The largest change of any probability.
    pub largest_difference: Option<f64>,
    pub flipped: Vec<Flip>,
    pub drift: Drift,
}

/// A question whose likeliest option changed. Options are written as labels are.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Flip {
    pub line: usize,
    pub question: String,
    pub source: Value,
    pub bundle: Value,
    pub gold: Value,
}

/// `records` has one for each case.
pub fn score(cases: &[Case], records: &[Record]) -> Scores {
    let (mut correct, mut errors, mut failures) = (0, Vec::new(), Vec::new());
    for (line, label, reply) in replies(cases, records) {
        match reply {
            Reply::Probabilities(probabilities) => {
                correct += usize::from(likeliest(probabilities) == label.gold);
                let error = |(option, p): (usize, &f64)| (p - f64::from(option == label.gold)).powi(2);
                errors.push(probabilities.iter().enumerate().map(error).sum::<f64>());
            }
            Reply::Error(message) => {
                failures.push(Unanswered {
                    line,
                    question: label.question.clone(),
                    message: message.clone(),
                });
            }
        }
    }
    let is_whole =
        |record: &&Record| record.answers.iter().all(|reply| matches!(reply, Reply::Probabilities(_)));
    Scores {
        correct,
        accuracy: correct as f64 / (errors.len() + failures.len()) as f64,
        brier: per(errors.iter().sum(), errors.len()),
        median_latency_ms: median(
            records.iter().filter(is_whole).map(|record| record.seconds * 1e3).collect(),
        ),
        failures,
    }
}

pub fn compare(cases: &[Case], source: &[Record], bundle: &[Record]) -> Comparison {
    let (mut pairs, mut flipped) = (Vec::new(), Vec::new());
    for ((line, label, before), (_, _, after)) in replies(cases, source).zip(replies(cases, bundle)) {
        let (Reply::Probabilities(before), Reply::Probabilities(after)) = (before, after) else { continue };
        let (id, expected, found) = (label.question.clone(), before.clone(), after.clone());
        let pair = AnswerPair { id, options: Vec::new(), expected, found };
        if pair.is_flip() {
            let [source, bundle, gold] =
                [likeliest(before), likeliest(after), label.gold].map(|option| label.options[option].clone());
            flipped.push(Flip { line, question: label.question.clone(), source, bundle, gold });
        }
        pairs.push(pair);
    }
    let drift = Drift::of(&pairs);
    Comparison {
        questions: drift.questions,
        agreement: per((drift.questions - drift.flips) as f64, drift.questions),
        largest_difference: (drift.questions > 0).then_some(drift.max.0),
        flipped,
        drift,
    }
}

fn replies<'a>(
    cases: &'a [Case],
    records: &'a [Record],
) -> impl Iterator<Item = (usize, &'a Label, &'a Reply)> {
    cases.iter().zip(records).flat_map(|(case, record)| {
        case.labels.iter().zip(&record.answers).map(|(label, reply)| (case.line, label, reply))
    })
}

fn per(total: f64, count: usize) -> Option<f64> {
    (count > 0).then(|| total / count as f64)
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len().checked_sub(1)? / 2)? + values[values.len() / 2]) / 2.0)
}
