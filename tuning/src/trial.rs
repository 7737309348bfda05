//! One way to answer a question, fitted once for each fold and tried on that fold.

use d3pack_runtime::lab::TunedReadout;

use crate::examples::{Examples, FOLDS};

/// The factors on a temperature that are tried are `2^(step / 4)`.
const STEPS: std::ops::RangeInclusive<i32> = -8..=28;

/// The cost of giving the right option this probability. It is bounded, so that one row cannot decide everything.
pub fn loss(probability: f64) -> f64 {
    -probability.max(1e-9).ln()
}

pub struct Trial {
    /// For each fold, the readout that was fitted without it.
    readouts: Vec<TunedReadout>,
    /// For each factor on their temperature, the summed loss of each fold.
    losses: Vec<(f64, [f64; FOLDS])>,
}

impl Trial {
    pub fn new(readouts: Vec<TunedReadout>, examples: &Examples) -> Self {
        let mut losses = Vec::from_iter(STEPS.map(|step| ((f64::from(step) / 4.0).exp2(), [0.0; FOLDS])));
        for (example, &fold) in examples.all.iter().zip(&examples.folds) {
            let readout = &readouts[fold];
            let found = readout.probabilities(example.state, examples.base);
            let rows = &readout.question.options;
            let is_tempered = |option: usize| rows.is_empty() || rows.contains(&option);
            let tempered = Vec::from_iter(
                (0..found.len()).filter(|&option| is_tempered(option)).map(|option| found[option]),
            );
            let share: f64 = tempered.iter().sum();
            let log = |probability: f64| (probability / share).max(1e-45).ln();
            let logs = Vec::from_iter(tempered.into_iter().map(log));
            let own = log(found[example.gold]);
            for (factor, sums) in &mut losses {
                let against = || logs.iter().map(|other| ((other - own) / *factor).exp()).sum::<f64>();
                sums[fold] +=
                    loss(if is_tempered(example.gold) { share / against() } else { found[example.gold] });
            }
        }
        Self { readouts, losses }
    }

    /// The least loss of the folds other than `except`, and the factor that gives it. The factor is pulled toward 1.
    pub fn best(&self, except: Option<usize>) -> (f64, f64) {
        let total = |(factor, sums): &(f64, [f64; FOLDS])| {
            let own: f64 = (0..FOLDS).filter(|&fold| Some(fold) != except).map(|fold| sums[fold]).sum();
            (own + factor.ln().powi(2) / 2.0, *factor)
        };
        self.losses.iter().map(total).min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are steps")
    }

    /// For each fold, the readout that the other folds choose among `trials`. So its own labels have no say in it.
    pub fn chosen(trials: &[Self]) -> Vec<TunedReadout> {
        let of_fold = |fold: usize| {
            let (trial, factor) = Self::best_among(trials, Some(fold));
            let mut readout = trials[trial].readouts[fold].clone();
            readout.question.temperature *= factor;
            readout
        };
        (0..FOLDS).map(of_fold).collect()
    }

    /// The place of the best of at least one, and its factor.
    pub fn best_among(trials: &[Self], except: Option<usize>) -> (usize, f64) {
        let all = trials.iter().map(|trial| trial.best(except)).enumerate();
        all.min_by(|a, b| a.1.0.total_cmp(&b.1.0))
            .map(|(place, (_, factor))| (place, factor))
            .expect("there is a trial")
    }
}
