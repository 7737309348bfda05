//! The figures of one question, over all the cases that label it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::hand_over::{self, HandOver};
use super::tally::{Asked, Tally, per};
use crate::likeliest;

const BINS: usize = 10;
/// As many as one question can have. Cases that each bring their own options have no classes in common.
const MOST_OPTIONS: usize = 255;

/// A case in which it failed counts against its label's recall, and is in neither the confusion nor the calibration.
#[derive(Clone, Debug, Serialize)]
pub struct QuestionScores {
    pub question: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// The mean F1 of the options that are some case's label or answer.
    pub macro_f1: Option<f64>,
    pub options: Vec<OptionScores>,
    /// A row for each label and a column for each answer, both in the order of `options`.
    pub confusion: Vec<Vec<usize>>,
    /// The tenths of the answer's probability that hold any case.
    pub calibration: Vec<Bin>,
    /// How far those bins' accuracy is from their probability, averaged over the cases.
    pub calibration_error: Option<f64>,
    /// Absent without a target accuracy, and null if no threshold is shown to reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hand_over: Option<Option<HandOver>>,
    /// What each of many thresholds gives on these cases, the highest first.
    #[serde(skip)]
    pub coverage_curve: Vec<HandOver>,
}

/// One option against all the others.
#[derive(Clone, Debug, Serialize)]
pub struct OptionScores {
    pub option: Value,
    /// The cases that it is the label of.
    pub support: usize,
    /// Null if it was never the answer.
    pub precision: Option<f64>,
    /// Null if it is never the label.
    pub recall: Option<f64>,
    pub f1: Option<f64>,
    /// At 0.1 to 0.9.
    pub thresholds: Vec<Threshold>,
}

/// What comes of taking an option whenever its probability is at least `threshold`.
#[derive(Clone, Debug, Serialize)]
pub struct Threshold {
    pub threshold: f64,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
}

/// The cases whose answers were about equally sure.
#[derive(Clone, Debug, Serialize)]
pub struct Bin {
    pub cases: usize,
    /// Their mean.
    pub probability: f64,
    pub accuracy: f64,
}

/// For one option, the cases that are not its own and those that are, by the highest threshold that they reach.
type Reached = [[usize; 2]; BINS];

impl QuestionScores {
    pub(super) fn of(labelled: &[Asked], target_accuracy: Option<f64>) -> Self {
        let mut options = Vec::new();
        let places = places_among(&mut options, labelled);
        let mut confusion = vec![vec![0; options.len()]; options.len()];
        let mut supports = vec![0; options.len()];
        let mut reached = vec![Reached::default(); options.len()];
        for asked in labelled {
            let Some((places, gold)) = places.get(&Arc::as_ptr(&asked.label.options)).zip(asked.label.gold)
            else {
                continue;
            };
            let gold = places[gold];
            supports[gold] += 1;
            let Some(odds) = asked.probabilities() else { continue };
            confusion[gold][places[likeliest(odds)]] += 1;
            for (&place, &probability) in places.iter().zip(odds) {
                let tenths = (1..BINS).take_while(|&tenths| probability >= tenths as f64 / 10.0).count();
                reached[place][tenths][usize::from(place == gold)] += 1;
            }
        }
        let score = |(place, option): (usize, &&Value)| {
            let taken = confusion.iter().map(|row| row[place]).sum();
            OptionScores::of(option, supports[place], [confusion[place][place], taken], &reached[place])
        };
        let options: Vec<_> = options.iter().enumerate().map(score).collect();
        let answered = labelled.iter().filter_map(|asked| Some((asked.sureness()?, asked.is_right())));
        let ranked = hand_over::Ranked::new(answered.collect(), labelled.len());
        let f1 = Vec::from_iter(options.iter().filter_map(|option| option.f1));
        let calibration = calibration(labelled);
        let gaps = calibration.iter().map(|bin| bin.cases as f64 * (bin.accuracy - bin.probability).abs());
        Self {
            question: labelled[0].label.question.clone(),
            tally: Tally::of(labelled),
            macro_f1: per(f1.iter().sum(), f1.len()),
            calibration_error: per(gaps.sum(), calibration.iter().map(|bin| bin.cases).sum()),
            hand_over: target_accuracy.map(|target| ranked.hand_over(target)),
            coverage_curve: ranked.curve(),
            options,
            confusion,
            calibration,
        }
    }
}

/// Fills `all` with every option, and gives the places there of each list's own. Both are empty if there are too many.
fn places_among<'a>(all: &mut Vec<&'a Value>, labelled: &[Asked<'a>]) -> HashMap<*const [Value], Vec<usize>> {
    let mut known = HashMap::new();
    let mut places = HashMap::new();
    for own in labelled.iter().map(|asked| &asked.label.options) {
        let place = |option: &'a Value| {
            *known.entry(option).or_insert_with(|| {
                all.push(option);
                all.len() - 1
            })
        };
        places.entry(Arc::as_ptr(own)).or_insert_with(|| own.iter().map(place).collect());
        if all.len() > MOST_OPTIONS {
            all.clear();
            return HashMap::new();
        }
    }
    places
}

impl OptionScores {
    /// Of the `taken` cases that have it as their answer, `right` have it as their label.
    fn of(option: &Value, support: usize, [right, taken]: [usize; 2], reached: &Reached) -> Self {
        let threshold = |tenths: usize| {
            let [wrong, right] =
                [0, 1].map(|side| reached[tenths..].iter().map(|counts| counts[side]).sum::<usize>());
            let threshold = tenths as f64 / 10.0;
            Threshold {
                threshold,
                precision: per(right as f64, wrong + right),
                recall: per(right as f64, support),
            }
        };
        Self {
            option: option.clone(),
            support,
            precision: per(right as f64, taken),
            recall: per(right as f64, support),
            f1: per(2.0 * right as f64, taken + support),
            thresholds: (1..BINS).map(threshold).collect(),
        }
    }
}

fn calibration(labelled: &[Asked]) -> Vec<Bin> {
    let mut bins = [(0, 0.0, 0.0); BINS];
    for (asked, sureness) in labelled.iter().filter_map(|asked| Some((asked, asked.sureness()?))) {
        let bin = &mut bins[((sureness * BINS as f64).ceil() as usize).clamp(1, BINS) - 1];
        *bin = (bin.0 + 1, bin.1 + sureness, bin.2 + f64::from(asked.is_right()));
    }
    let bin = |(cases, sureness, right)| {
        Some(Bin { cases, probability: per(sureness, cases)?, accuracy: per(right, cases)? })
    };
    bins.into_iter().filter_map(bin).collect()
}
