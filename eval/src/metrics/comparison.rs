//! Two models on the same cases.

use serde::Serialize;
use serde_json::Value;

use super::tally::{Asked, Place, Z, per};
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
    fn of(both: &[(Asked, Asked)]) -> Option<Self> {
        let labelled = both.iter().filter(|(before, _)| before.label.gold.is_some());
        let count = |was, is| {
            labelled
                .clone()
                .filter(|(before, after)| (before.is_right(), after.is_right()) == (was, is))
                .count()
        };
        let fixed = count(false, true);
        let broken = count(true, false);
        let all = labelled.clone().count();
        // Half a question is added to each of the four cells.
        let gain = fixed as f64 - broken as f64;
        let padded = all as f64 + 2.0;
        let reach = Z * ((fixed + broken + 1) as f64 - gain * gain / padded).sqrt();
        let interval = [-reach, reach].map(|reach| ((gain + reach) / padded).clamp(-1.0, 1.0));
        Some(Self { difference: per(gain, all)?, interval, fixed, broken })
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [difference, low, high] =
            [self.difference, self.interval[0], self.interval[1]].map(|share| 100.0 * share);
        write!(f, "{difference:+.1} points (95%: {low:+.1} to {high:+.1})")
    }
}

pub fn compare(cases: &[Case], source: &[Record], bundle: &[Record]) -> Comparison {
    let both: Vec<_> = Asked::all(cases, source).zip(Asked::all(cases, bundle)).collect();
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
        accuracy_difference: Difference::of(&both),
    }
}
