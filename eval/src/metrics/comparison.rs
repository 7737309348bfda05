//! Two models on the same cases.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::tally::{Asked, Difference, Place, by_question, per};
use crate::results::Record;
use crate::{AnswerPair, Case, Drift, likeliest};

/// The bundle against its source, on the questions that both answered, labelled or not.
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
    /// Over the labelled questions, failed ones included. Null if there are none.
    pub accuracy_difference: Option<Difference>,
    /// By id, in the order that they first appear.
    pub by_question: Vec<QuestionChange>,
}

/// What changed for one question.
#[derive(Clone, Debug, Serialize)]
pub struct QuestionChange {
    pub question: String,
    /// Null if it has no label.
    pub accuracy_difference: Option<Difference>,
    /// The cases in which the first model answered it, and the second did not.
    pub newly_failed: usize,
}

fn difference(both: &[(Asked, Asked)]) -> Option<Difference> {
    let labelled = both.iter().filter(|(before, _)| before.label.gold.is_some());
    Difference::of(labelled.map(|(before, after)| (before.is_right(), after.is_right())))
}

fn change(both: &[(Asked, Asked)]) -> QuestionChange {
    let is_lost = |(before, after): &&(Asked, Asked)| before.is_answered() && !after.is_answered();
    QuestionChange {
        question: both[0].0.label.question.clone(),
        accuracy_difference: difference(both),
        newly_failed: both.iter().filter(is_lost).count(),
    }
}

/// A question whose likeliest option changed. Options are written as labels are.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Flip {
    #[serde(flatten)]
    pub place: Place,
    pub source: Value,
    pub bundle: Value,
    /// Null if it has no label.
    pub gold: Value,
    pub decisive: bool,
}

pub fn compare(cases: &[Case], source: &[Arc<Record>], bundle: &[Arc<Record>]) -> Comparison {
    let every: Vec<_> = Asked::every(cases, source).zip(Asked::every(cases, bundle)).collect();
    let both: Vec<_> = every.iter().copied().filter(|(asked, _)| !asked.label.options.is_empty()).collect();
    let mut pairs = Vec::new();
    let mut flipped = Vec::new();
    for (asked, again) in &both {
        let (Some(before), Some(after)) = (asked.probabilities(), again.probabilities()) else { continue };
        let pair = AnswerPair {
            id: String::new(),
            options: Vec::new(),
            expected: before.into(),
            found: after.into(),
        };
        if pair.is_flip() {
            let [source, bundle, gold] = [Some(likeliest(before)), Some(likeliest(after)), asked.label.gold]
                .map(|option| option.map(|option| asked.label.options[option].clone()).unwrap_or_default());
            flipped.push(Flip {
                place: asked.place(),
                source,
                bundle,
                gold,
                decisive: pair.is_decisive_flip(),
            });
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
        accuracy_difference: difference(&both),
        by_question: by_question(&every, |(before, _)| before).iter().map(|own| change(own)).collect(),
    }
}
