//! The figures of one question, over all the cases that label it.

use serde::Serialize;
use serde_json::Value;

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

/// A case, with options by their place among all the question's.
struct Judged {
    gold: usize,
    /// None if it failed, and then every probability is 0.
    answer: Option<usize>,
    probabilities: Vec<f64>,
}

impl QuestionScores {
    pub(super) fn of(labelled: &[Asked]) -> Self {
        let options = common_options(labelled).unwrap_or_default();
        let judge = |asked: &Asked| {
            let odds = asked.probabilities();
            let own = &asked.label.options;
            let place = |index: usize| options.iter().position(|option| **option == own[index]);
            let mut probabilities = vec![0.0; options.len()];
            for (index, &probability) in odds.unwrap_or_default().iter().enumerate() {
                probabilities[place(index)?] = probability;
            }
            let answer = odds.and_then(|odds| place(likeliest(odds)));
            Some(Judged { gold: place(asked.label.gold?)?, answer, probabilities })
        };
        let judged: Vec<_> = labelled.iter().filter_map(judge).collect();
        let mut confusion = vec![vec![0; options.len()]; options.len()];
        for (gold, answer) in judged.iter().filter_map(|case| Some((case.gold, case.answer?))) {
            confusion[gold][answer] += 1;
        }
        let options: Vec<_> = options
            .iter()
            .enumerate()
            .map(|(place, option)| OptionScores::of(option, place, &judged))
            .collect();
        let f1 = Vec::from_iter(options.iter().filter_map(|option| option.f1));
        let calibration = calibration(labelled);
        let gaps = calibration.iter().map(|bin| bin.cases as f64 * (bin.accuracy - bin.probability).abs());
        Self {
            question: labelled[0].label.question.clone(),
            tally: Tally::of(labelled),
            macro_f1: per(f1.iter().sum(), f1.len()),
            calibration_error: per(gaps.sum(), calibration.iter().map(|bin| bin.cases).sum()),
            options,
            confusion,
            calibration,
        }
    }
}

fn common_options<'a>(labelled: &[Asked<'a>]) -> Option<Vec<&'a Value>> {
    let mut options = Vec::new();
    for option in labelled.iter().flat_map(|asked| &asked.label.options) {
        if !options.contains(&option) {
            options.push(option);
        }
        if options.len() > MOST_OPTIONS {
            return None;
        }
    }
    Some(options)
}

impl OptionScores {
    fn of(option: &Value, place: usize, judged: &[Judged]) -> Self {
        let support = judged.iter().filter(|case| case.gold == place).count();
        // Those taken rightly, and all that are taken.
        let counts = |is_taken: &dyn Fn(&&Judged) -> bool| {
            let taken = judged.iter().filter(is_taken);
            (taken.clone().filter(|case| case.gold == place).count() as f64, taken.count())
        };
        let threshold = |tenths: u8| {
            let threshold = f64::from(tenths) / 10.0;
            let (right, taken) = counts(&|case| case.probabilities[place] >= threshold);
            Threshold { threshold, precision: per(right, taken), recall: per(right, support) }
        };
        let (right, taken) = counts(&|case| case.answer == Some(place));
        Self {
            option: option.clone(),
            support,
            precision: per(right, taken),
            recall: per(right, support),
            f1: per(2.0 * right, taken + support),
            thresholds: (1..10).map(threshold).collect(),
        }
    }
}

fn calibration(labelled: &[Asked]) -> Vec<Bin> {
    let mut bins = [(0, 0.0, 0.0); BINS];
    for (asked, odds) in labelled.iter().filter_map(|asked| Some((asked, asked.probabilities()?))) {
        let sureness = odds[likeliest(odds)];
        let bin = &mut bins[((sureness * BINS as f64).ceil() as usize).clamp(1, BINS) - 1];
        *bin = (bin.0 + 1, bin.1 + sureness, bin.2 + f64::from(asked.is_right()));
    }
    let bin = |(cases, sureness, right)| {
        Some(Bin { cases, probability: per(sureness, cases)?, accuracy: per(right, cases)? })
    };
    bins.into_iter().filter_map(bin).collect()
}
