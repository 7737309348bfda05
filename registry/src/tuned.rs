//! What a host needs to know of a question that `d3pack tune` has fitted.

use d3pack_base::hash::is_hex;
use serde::{Deserialize, Serialize};

/// One question that the bundle answers in a way of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TunedQuestion {
    pub id: String,
    /// Of its type, and of its instructions and options as the prompt shows them.
    pub wording_sha256: String,
    /// It divides the logits of its own rows or, if it has none, those of the base's readout.
    pub temperature: f64,
    /// The option of each of its rows in `tuned.f32`, ascending. Those that had no label have no row.
    pub options: Vec<usize>,
    /// An option with no row keeps the odds that the base gives it against those that have one, times this.
    pub unlabelled_odds: f64,
}

impl TunedQuestion {
    pub(crate) fn is_valid(&self, codes: usize) -> bool {
        is_hex(&self.wording_sha256, 64)
            && [self.temperature, self.unlabelled_odds].iter().all(|value| value.is_finite() && *value > 0.0)
            && self.options.is_sorted_by(|a, b| a < b)
            && self.options.last().is_none_or(|&last| last < codes)
    }
}
