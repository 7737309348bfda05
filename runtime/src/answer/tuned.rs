//! The readout of a question that `d3pack tune` has fitted.

use std::path::Path;

use d3pack_base::{Error, Result};
use d3pack_registry::tuned::TunedQuestion;
use d3pack_registry::{BundleConfig, layout};

use crate::answer::readout::probabilities;
use crate::engine::tables::read_f32;

/// Not a stable API.
#[derive(Clone)]
pub struct TunedReadout {
    /// Its settings.
    pub question: TunedQuestion,
    /// As `tuned.f32` has them.
    pub rows: Vec<f32>,
}

/// The bundle's own readout, for a question that is asked alone. Not a stable API.
#[derive(Clone, Copy)]
pub struct BaseReadout<'a> {
    /// One for each option.
    pub rows: &'a [f32],
    /// It divides their logits.
    pub temperature: f64,
}

impl BaseReadout<'_> {
    /// What it gives for a final hidden state.
    pub fn probabilities(self, state: &[f32]) -> Vec<f64> {
        probabilities(state, self.rows, self.rows.len() / state.len(), self.temperature)
    }
}

impl TunedReadout {
    /// Those of the bundle in this folder, in the config's order.
    pub fn of_bundle(folder: &Path, config: &BundleConfig) -> Result<Vec<Self>> {
        let questions = config.tuned_questions();
        let path = folder.join(layout::TUNED);
        let width = config.hidden_size + 1;
        let table = match questions.iter().map(|question| question.options.len()).sum() {
            0 => Vec::new(),
            rows => read_f32(&path, [rows, width])?,
        };
        if !table.iter().all(|value| value.is_finite()) {
            return Err(Error::input(format!("`{}` holds a value that is not finite", path.display()))
                .with_hint("tune or download the bundle again"));
        }
        let mut values = table.into_iter();
        let readout = |question: &TunedQuestion| Self {
            rows: values.by_ref().take(question.options.len() * width).collect(),
            question: question.clone(),
        };
        Ok(questions.iter().map(readout).collect())
    }

    /// The distribution over the options of `base`, for a final hidden state.
    pub fn probabilities(&self, state: &[f32], base: BaseReadout) -> Vec<f64> {
        let TunedQuestion { temperature, ref options, unlabelled_odds, .. } = self.question;
        if options.is_empty() {
            return BaseReadout { temperature, ..base }.probabilities(state);
        }
        let own = probabilities(&[state, &[1.0]].concat(), &self.rows, options.len(), temperature);
        let mut all = base.probabilities(state);
        let of_labelled: f64 = options.iter().filter_map(|&option| all.get(option)).sum();
        for (option, probability) in all.iter_mut().enumerate() {
            *probability = options
                .binary_search(&option)
                .map_or(*probability * unlabelled_odds, |row| of_labelled * own[row]);
        }
        let total: f64 = all.iter().sum();
        all.iter().map(|probability| probability / total).collect()
    }
}
