//! Logistic regression that is pulled toward the model's own readout.
//!
//! The logits are `trust · the base's + weights · the standardised state + bias`. The weights and the bias are pulled
//! toward 0 and the trust toward 1, so with no evidence the result is the base's readout.

use d3pack_kernels::{Matrix, MatrixMut, Right, Update, matmul};
use d3pack_registry::tuned::TunedQuestion;
use d3pack_runtime::lab::TunedReadout;

use crate::examples::Examples;
use crate::minimise::minimise;

/// One over the variance of each prior.
const BIAS_PULL: f32 = 0.25;
const TRUST_PULL: f32 = 1.0;
/// This share of the mean variance is added to each feature's, or one that barely varies would be blown up with its
/// rounding.
const VARIANCE_FLOOR: f64 = 0.05;

/// Some examples, ready to be fitted at one strength after another.
pub struct Regression<'a> {
    examples: &'a Examples<'a>,
    /// Those that some example has as its label. The others get no row.
    options: Vec<usize>,
    /// Each example's place among those.
    golds: Vec<usize>,
    mean: Vec<f32>,
    /// They give a state a length of about 1.
    scales: Vec<f32>,
    /// A row for each example.
    features: Vec<f32>,
    /// The base's, with a row for each example, which sums to 0.
    logits: Vec<f32>,
    /// Their typical size. The trust is searched for in units of its inverse, so that all steps are alike.
    logit_size: f32,
    unlabelled_odds: f64,
    /// The last fit: the weights, with a row for each option, then the biases, and then the trust less 1.
    point: Vec<f32>,
}

impl<'a> Regression<'a> {
    pub fn new(examples: &'a Examples, places: &[usize]) -> Self {
        let own = Vec::from_iter(places.iter().map(|&place| examples.all[place]));
        let width = own[0].state.len();
        let mut options = Vec::from_iter(own.iter().map(|example| example.gold));
        options.sort_unstable();
        options.dedup();
        let average = |value: &dyn Fn(usize, f32) -> f64| {
            let mut sums = vec![0.0; width];
            for (column, &own) in own.iter().flat_map(|example| example.state.iter().enumerate()) {
                sums[column] += value(column, own) / places.len() as f64;
            }
            sums
        };
        let mean = average(&|_, value| value.into());
        let variances = average(&|column, value| (f64::from(value) - mean[column]).powi(2));
        let floor = (VARIANCE_FLOOR * variances.iter().sum::<f64>() / width as f64).max(1e-12);
        let scales =
            Vec::from_iter(variances.iter().map(|own| ((own + floor) * width as f64).powf(-0.5) as f32));
        let mean = Vec::from_iter(mean.iter().map(|&own| own as f32));
        let standardised = own.iter().flat_map(|example| example.state.iter().zip(mean.iter().zip(&scales)));
        let features = standardised.map(|(value, (mean, scale))| (value - mean) * scale).collect();
        let logits =
            Vec::from_iter(own.iter().flat_map(|example| base_logits(examples, &options, example.state)));
        let squares: f32 = logits.iter().map(|logit| logit * logit).sum();
        // Options that none of these examples has are expected about once among as many more.
        let unlabelled = places.iter().map(|&place| {
            let of_labelled: f64 = options.iter().map(|&option| examples.untuned[place][option]).sum();
            (1.0 - of_labelled).clamp(0.0, 1.0 - 1e-12)
        });
        Self {
            examples,
            unlabelled_odds: odds_for_one(&Vec::from_iter(unlabelled)),
            golds: own
                .iter()
                .map(|example| options.partition_point(|&option| option < example.gold))
                .collect(),
            logit_size: (squares / logits.len() as f32).sqrt().max(1.0),
            point: vec![0.0; options.len() * (width + 1) + 1],
            options,
            mean,
            scales,
            features,
            logits,
        }
    }

    /// Starts from the last fit. `pull` is the strength on the weights.
    pub fn fit(&mut self, pull: f32, named: &TunedQuestion) -> TunedReadout {
        let mut point = std::mem::take(&mut self.point);
        minimise(&mut point, |point, gradient| self.evaluate(pull, point, gradient));
        self.point = point;
        let width = self.mean.len();
        let (weights, biases, trust) = self.parts(&self.point);
        let base = self.examples.base;
        let mut rows = Vec::new();
        for ((&option, weights), bias) in self.options.iter().zip(weights.chunks(width)).zip(biases) {
            let added =
                Vec::from_iter(weights.iter().zip(&self.scales).map(|(weight, scale)| weight * scale));
            let own = base.rows[option * width..][..width].iter().zip(&added);
            rows.extend(own.map(|(own, added)| trust * own / base.temperature as f32 + added));
            let at_mean: f64 = added.iter().zip(&self.mean).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
            rows.push(bias - at_mean as f32);
        }
        let options = self.options.clone();
        let question = TunedQuestion {
            temperature: 1.0,
            options,
            unlabelled_odds: self.unlabelled_odds,
            ..named.clone()
        };
        TunedReadout { question, rows }
    }

    fn parts<'p>(&self, point: &'p [f32]) -> (&'p [f32], &'p [f32], f32) {
        let (weights, rest) = point.split_at(self.options.len() * self.mean.len());
        (weights, &rest[..self.options.len()], 1.0 + rest[self.options.len()] / self.logit_size)
    }

    /// The summed cross-entropy and the pulls.
    fn evaluate(&self, pull: f32, point: &[f32], gradient: &mut [f32]) -> f64 {
        let [count, options, width] = [self.golds.len(), self.options.len(), self.mean.len()];
        let (weights, biases, trust) = self.parts(point);
        let features = Matrix::new(&self.features, width);
        let mut scores = vec![0.0; count * options];
        let transposed = Right::Transposed(Matrix::new(weights, width));
        matmul(features, transposed, MatrixMut::new(&mut scores, options), Update::Overwrite);
        let (of_weights, rest) = gradient.split_at_mut(weights.len());
        let (of_biases, of_trust) = rest.split_at_mut(options);
        of_weights.iter_mut().zip(weights).for_each(|(own, weight)| *own = pull * weight);
        of_biases.iter_mut().zip(biases).for_each(|(own, bias)| *own = BIAS_PULL * bias);
        let squares = |values: &[f32]| values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
        let pulls = [(pull, weights), (BIAS_PULL, biases), (TRUST_PULL, &[trust - 1.0])];
        let mut value = pulls.iter().map(|(pull, values)| f64::from(*pull) * squares(values) / 2.0).sum();
        let mut trust_slope = TRUST_PULL * (trust - 1.0);
        // With a row for each option.
        let mut errors = vec![0.0; options * count];
        for (example, (scores, logits)) in
            scores.chunks_mut(options).zip(self.logits.chunks(options)).enumerate()
        {
            scores
                .iter_mut()
                .zip(logits.iter().zip(biases))
                .for_each(|(own, (logit, bias))| *own += trust * logit + bias);
            let largest = scores.iter().copied().fold(f32::MIN, f32::max);
            value += f64::from(largest - scores[self.golds[example]]);
            scores.iter_mut().for_each(|own| *own = (*own - largest).exp());
            let total: f32 = scores.iter().sum();
            value += f64::from(total).ln();
            for (option, weight) in scores.iter().enumerate() {
                let error = weight / total - f32::from(option == self.golds[example]);
                errors[option * count + example] = error;
                of_biases[option] += error;
                trust_slope += error * logits[option];
            }
        }
        of_trust[0] = trust_slope / self.logit_size;
        matmul(
            Matrix::new(&errors, count),
            Right::Plain(features),
            MatrixMut::new(of_weights, width),
            Update::Add,
        );
        value
    }
}

fn base_logits(examples: &Examples, options: &[usize], state: &[f32]) -> Vec<f32> {
    let logit = |&option: &usize| {
        let row = &examples.base.rows[option * state.len()..];
        state.iter().zip(row).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
            / examples.base.temperature
    };
    let logits = Vec::from_iter(options.iter().map(logit));
    let mean = logits.iter().sum::<f64>() / logits.len() as f64;
    logits.iter().map(|logit| (logit - mean) as f32).collect()
}

/// The largest power of two, up to 1, by which the odds of these probabilities can be multiplied for them to sum to at
/// most 1.
fn odds_for_one(probabilities: &[f64]) -> f64 {
    let sum = |odds: f64| probabilities.iter().map(|own| odds * own / (odds * own + 1.0 - own)).sum::<f64>();
    (0..80).map(|halvings| 0.5f64.powi(halvings)).find(|&odds| sum(odds) <= 1.0).unwrap_or(f64::MIN_POSITIVE)
}
