//! From the hidden states that a question reads to its answer.

use crate::answer::boxes::{self, BINS};
use crate::request::question::{Kind, Question};
use crate::{Answer, Moment, QuestionError, QuestionErrorKind};

/// Which of upstream's two formulas gives `confidence`. The probabilities are the same under both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    /// One minus the normalised entropy, as in the runtime that ships with each model.
    #[default]
    Entropy,
    /// As in the semantic router: a choice's lead over chance, and how closely a score gathers at its mode.
    Router,
}

/// The distribution over the first `options` rows of the readout. A non-finite state gives NaN.
pub(crate) fn probabilities(state: &[f32], readout: &[f32], options: usize, temperature: f64) -> Vec<f64> {
    let logit = |row: &[f32]| {
        let product: f64 = row.iter().zip(state).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
        product as f32 / temperature as f32
    };
    let logits: Vec<f32> = readout.chunks_exact(state.len()).take(options).map(logit).collect();
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights: Vec<f32> = logits.iter().map(|logit| (logit - largest).exp()).collect();
    let total: f32 = weights.iter().sum();
    // Upstream's softmax is in f32, and it normalises once more in f64.
    let widened: Vec<f64> = weights.iter().map(|weight| f64::from(weight / total)).collect();
    let total: f64 = widened.iter().sum();
    widened.iter().map(|probability| probability / total).collect()
}

/// The readout with a request's settings.
pub(crate) struct Readout<'a> {
    pub rows: &'a [f32],
    pub option_temperature: f64,
    pub box_temperature: f64,
    pub calibration: &'a [[f64; 2]],
}

/// What a question's prompts have given so far.
#[derive(Clone, Default)]
pub(crate) struct Readings {
    /// One distribution; under permutation averaging, then that of the reversed options.
    options: Vec<Vec<f64>>,
    moments: Vec<Moment>,
    is_broken: bool,
    /// The hidden state of its first prompt, if the model keeps those.
    pub state: Vec<f32>,
}

impl Readings {
    /// Takes what a tuned readout gives for the question's one prompt.
    pub fn add_tuned(&mut self, probabilities: Vec<f64>) {
        self.is_broken |= !probabilities.iter().all(|probability| probability.is_finite());
        self.options.push(probabilities);
    }

    /// Takes the hidden states of one prompt: its last, or those of its markers.
    pub fn add(&mut self, question: &Question, time: Option<f64>, states: &[&[f32]], readout: &Readout) {
        let mut read = |state, options, temperature| {
            let found = probabilities(state, readout.rows, options, temperature);
            self.is_broken |= !found.iter().all(|probability| probability.is_finite());
            found
        };
        let Some((presence, edges)) = states.split_last_chunk::<4>() else {
            return self.options.push(read(states[0], question.options.len(), readout.option_temperature));
        };
        let visible = presence.first().map_or(1.0, |state| read(state, 2, readout.box_temperature)[1]);
        let distributions = edges.map(|state| read(state, BINS, readout.box_temperature));
        let (edges, confidence) = boxes::locate(&distributions, readout.calibration);
        // Through text, which rounds the exact value as Python does.
        let time = format!("{:.3}", time.unwrap_or_default()).parse().unwrap_or_default();
        self.moments.push(Moment { time, edges, confidence, visible });
    }

    pub fn answer(self, question: Question, formula: Confidence) -> Result<Answer, QuestionError> {
        if self.is_broken {
            let message = "the model's output is not finite; check the bundle with `d3pack verify`";
            return Err(question.error(QuestionErrorKind::InvalidModelOutput, message));
        }
        let averaged = self.options.into_iter().reduce(|forward, backward| {
            forward.iter().zip(backward.iter().rev()).map(|(a, b)| (a + b) / 2.0).collect()
        });
        let probabilities = averaged.unwrap_or_default();
        let is_score = matches!(question.kind, Kind::Score { .. });
        let confidence = || confidence(is_score, &probabilities, formula);
        Ok(match question.kind {
            Kind::Noul => Answer::Noul { probability: probabilities[1] },
            Kind::Choice { keys } => {
                let choice = keys[mode(&probabilities)].clone();
                Answer::Choice { choice, keys, confidence: confidence(), probabilities }
            }
            Kind::Score { legend } => {
                let score = probabilities.iter().enumerate().map(|(level, p)| level as f64 * p).sum();
                Answer::Score { score, legend, confidence: confidence(), probabilities }
            }
            Kind::Box { at } => {
                let Moment { time, edges, confidence, .. } = self.moments[0];
                Answer::Box { edges, confidence, time: at.map(|_| time) }
            }
            Kind::Track { .. } => Answer::Track { moments: self.moments },
        })
    }
}

/// The first of the likeliest options.
fn mode(probabilities: &[f64]) -> usize {
    (0..probabilities.len())
        .fold(0, |best, index| if probabilities[index] > probabilities[best] { index } else { best })
}

fn confidence(is_score: bool, probabilities: &[f64], formula: Confidence) -> f64 {
    if probabilities.len() == 1 {
        return 1.0;
    }
    let count = probabilities.len() as f64;
    let mode = mode(probabilities);
    let value = match (formula, is_score) {
        (Confidence::Entropy, _) => {
            let entropy: f64 = probabilities.iter().filter(|&&p| p > 0.0).map(|p| -p * p.ln()).sum();
            1.0 - entropy / count.ln()
        }
        (Confidence::Router, true) => {
            let spread: f64 =
                probabilities.iter().enumerate().map(|(level, p)| p * level.abs_diff(mode) as f64).sum();
            let from_middle =
                (0..probabilities.len()).map(|level| (level as f64 - (count - 1.0) / 2.0).abs());
            1.0 - spread / (from_middle.sum::<f64>() / count)
        }
        (Confidence::Router, false) => (probabilities[mode] - 1.0 / count) / (1.0 - 1.0 / count),
    };
    value.clamp(0.0, 1.0)
}
