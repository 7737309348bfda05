//! What an entry records of `d3pack tune`.

use serde::{Deserialize, Serialize};

use crate::tuned::TunedQuestion;

/// The bundle is its base with another name and these questions fitted. It holds none of the rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tuning {
    pub base_name: String,
    pub base_digest: String,
    /// A Bloom filter of the rows' states, in hex, by which `eval` knows them again. One in 64 other states passes it too.
    pub states_filter: String,
    pub by_question: Vec<Fitted>,
}

/// What became of one labelled question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Fitted {
    pub question: String,
    /// The question, as a request must give it.
    pub wording: serde_json::Value,
    pub fit: Fit,
    pub labelled: usize,
    /// The accuracy of always giving the commonest label.
    pub baseline: f64,
    /// Whether the accuracy after is above that by more than chance explains.
    pub beats_baseline: bool,
    pub before: Figures,
    /// By cross-validation, so on rows that each fit had not seen.
    pub after: Figures,
    /// The mean change of its probabilities that a graph's fp16 rounding causes. Null unless it has a readout.
    pub fp16_change: Option<f64>,
    /// As the config has it. Null if it was left alone.
    pub tuned: Option<TunedQuestion>,
}

/// How much was shown to help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    #[strum(to_string = "its readout")]
    Readout,
    #[strum(to_string = "only its temperature")]
    Temperature,
    #[strum(to_string = "nothing")]
    None,
}

/// As `d3pack eval` gives them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Figures {
    pub accuracy: f64,
    pub brier: f64,
    pub calibration_error: f64,
}

impl Tuning {
    /// The config's `tuned`.
    pub fn questions(&self) -> Vec<TunedQuestion> {
        self.by_question.iter().filter_map(|own| own.tuned.clone()).collect()
    }
}

impl Fitted {
    /// The headings of [`Self::cells`].
    pub const HEADINGS: [&str; 7] =
        ["Question", "Fitted", "Labels", "Baseline", "Accuracy", "Brier score", "Calibration error"];

    /// Its row of a table, with each figure before and after.
    pub fn cells(&self) -> Vec<String> {
        let Self { before, after, .. } = self;
        vec![
            self.question.clone(),
            self.fit.to_string(),
            self.labelled.to_string(),
            format!("{:.1}%", 100.0 * self.baseline),
            format!("{:.1}% to {:.1}%", 100.0 * before.accuracy, 100.0 * after.accuracy),
            format!("{:.3} to {:.3}", before.brier, after.brier),
            format!("{:.3} to {:.3}", before.calibration_error, after.calibration_error),
        ]
    }
}
