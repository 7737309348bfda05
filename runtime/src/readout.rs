//! From the last token's hidden state to an answer.

use crate::question::{Kind, Question, QuestionError, QuestionErrorKind};
use crate::response::Answer;

/// Which of upstream's two formulas gives `confidence`. The probabilities are the same under both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

pub(crate) fn answer(
    question: &Question,
    probabilities: Vec<f64>,
    formula: Confidence,
) -> Result<Answer, QuestionError> {
    if !probabilities.iter().all(|probability| probability.is_finite()) {
        let message = "the model's output is not finite; check the bundle with `d3pack verify`";
        return Err(question.error(QuestionErrorKind::InvalidModelOutput, message.into()));
    }
    let confidence = confidence(&question.kind, &probabilities, formula);
    Ok(match &question.kind {
        Kind::Noul => Answer::Noul { probability: probabilities[1] },
        Kind::Choice { keys } => Answer::Choice {
            choice: keys[mode(&probabilities)].clone(),
            keys: keys.clone(),
            probabilities,
            confidence,
        },
        Kind::Score { legend } => {
            let score = probabilities.iter().enumerate().map(|(level, p)| level as f64 * p).sum();
            Answer::Score { score, legend: legend.clone(), probabilities, confidence }
        }
    })
}

/// The first of the likeliest options.
fn mode(probabilities: &[f64]) -> usize {
    (0..probabilities.len())
        .fold(0, |best, index| if probabilities[index] > probabilities[best] { index } else { best })
}

fn confidence(kind: &Kind, probabilities: &[f64], formula: Confidence) -> f64 {
    if probabilities.len() == 1 {
        return 1.0;
    }
    let (count, mode) = (probabilities.len() as f64, mode(probabilities));
    let value = match (formula, kind) {
        (Confidence::Entropy, _) => {
            let entropy: f64 = probabilities.iter().filter(|&&p| p > 0.0).map(|p| -p * p.ln()).sum();
            1.0 - entropy / count.ln()
        }
        (Confidence::Router, Kind::Score { .. }) => {
            let spread: f64 =
                probabilities.iter().enumerate().map(|(level, p)| p * level.abs_diff(mode) as f64).sum();
            let from_middle =
                (0..probabilities.len()).map(|level| (level as f64 - (count - 1.0) / 2.0).abs());
            1.0 - spread / (from_middle.sum::<f64>() / count)
        }
        (Confidence::Router, _) => (probabilities[mode] - 1.0 / count) / (1.0 - 1.0 / count),
    };
    value.clamp(0.0, 1.0)
}
