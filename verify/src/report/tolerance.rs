//! The limit that drift is compared with.

use d3pack_base::{Error, Result};
use d3pack_registry::format::Recipe;
use serde::{Deserialize, Serialize};

use crate::limits;

/// The limit on a report's `drift`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    /// The largest mean change that passes.
    pub mean: f64,
    /// What that is for this recipe without `--tolerance`.
    pub default: f64,
    pub covers: Questions,
}

/// Whose questions were asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Questions {
    /// The built-in ones.
    Probes,
    /// The user's.
    Cases,
}

impl Tolerance {
    /// The default for this recipe, unless `mean` is given.
    pub fn new(mean: Option<f64>, recipe: &Recipe, covers: Questions) -> Self {
        let default = d3pack_quantise::mean_change(recipe);
        Self { mean: mean.unwrap_or(default), default, covers }
    }

    /// `mean` if it can be a limit.
    pub fn check_mean(mean: f64) -> Result<f64> {
        match mean > 0.0 && mean <= 1.0 {
            true => Ok(mean),
            false => Err(Error::input("a tolerance is a mean change of probability, above 0 and at most 1")),
        }
    }

    /// The limit for `questions`. One that was chosen for the user's cases never tightens the probes'.
    pub fn mean_for(self, questions: Questions) -> f64 {
        match (self.covers, questions) {
            (Questions::Cases, Questions::Probes) => self.mean.max(self.default),
            _ => self.mean,
        }
    }

    /// What must be said of it, if it is looser than the default.
    pub fn caveat(self) -> Option<String> {
        let Self { mean, default, .. } = self;
        (mean > default).then(|| format!("a mean change of {mean}, looser than the default of {default}"))
    }

    /// The most that fp16 arithmetic may move a probability. Who accepts more drift than that accepts it here too.
    pub(crate) fn fp16_probability(tolerance: Option<Self>) -> f64 {
        let loosened = tolerance.filter(|tolerance| tolerance.caveat().is_some());
        loosened.map_or(0.0, |tolerance| tolerance.mean).max(limits::FP16_PROBABILITY)
    }
}
