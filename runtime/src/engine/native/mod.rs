//! The model written directly, with no padding and no graph.
//!
//! It is the reference that converted graphs are held against, so it shares no logic with the converter:
//! DeltaNet, for one, runs token by token here and in chunks there.
//!
//! Its fp32 arithmetic is the same on every CPU, and calibration rounds by it. So a change to it, even to the order
//! of a sum, changes calibrated bundles.

mod attention;
mod delta;
mod full;
mod projector;
mod text;
mod vision;

use std::ops::Range;

use d3pack_base::Result;
use d3pack_kernels::{rows, vectorised};
use d3pack_registry::BundleConfig;
use rayon::prelude::*;

pub use self::projector::Observer;
use self::projector::Projector;
use crate::Cancellation;
use crate::engine::weights::Weights;
use crate::engine::{Engine, TextInput, VisionInput};
use crate::lab::Tap;

/// Short prompts run together, which decodes the weights once for all. It changes no bit of their answers.
pub(crate) const JOINED_TOKENS: usize = 1536;

pub(crate) struct NativeEngine {
    pub config: BundleConfig,
    pub weights: Weights,
    /// Otherwise quantised weights are multiplied with activations rounded to 16 bits.
    pub exact: bool,
    pub tap: Option<Tap>,
    /// Once it is cancelled, a run ends at the next layer with no rows.
    pub cancellation: Cancellation,
}

impl NativeEngine {
    pub fn new(config: BundleConfig, weights: Weights, exact: bool) -> Self {
        Self { config, weights, exact, tap: None, cancellation: Cancellation::default() }
    }

    fn projector(&self) -> Projector<'_> {
        Projector::new(&self.weights, self.exact)
    }

    /// The residual stream after these text layers, given `x` before them. After the last it is the model's output.
    pub fn text_layers(&self, input: &TextInput, layers: Range<usize>, x: Vec<f32>) -> Vec<f32> {
        text::run(self, input, layers, x, None)
    }

    /// The same for one layer, showing `observer` the input of each of its projections.
    pub fn observed_layer(
        &self,
        input: &TextInput,
        layer: usize,
        x: Vec<f32>,
        observer: Observer,
    ) -> Vec<f32> {
        text::run(self, input, layer..layer + 1, x, Some(observer))
    }

    fn finished_layer(&self, rows: &mut [f32]) {
        if let Some(tap) = &self.tap {
            tap.record_layer(rows);
            tap.steer(rows);
            // A check reads each weight once or twice, so it need not hold more than a layer's.
            self.weights.release();
        }
    }
}

impl Engine for NativeEngine {
    fn text(&mut self, input: &TextInput) -> Result<Vec<f32>> {
        let rows =
            self.text_layers(input, 0..self.config.d3pack.text.layer_types.len(), input.hidden.clone());
        self.cancellation.check().map(|()| rows)
    }

    fn vision(&mut self, input: &VisionInput) -> Result<Vec<f32>> {
        let rows = vision::run(self, input);
        self.cancellation.check().map(|()| rows)
    }

    fn watch(&mut self, cancellation: Cancellation) {
        self.cancellation = cancellation;
    }

    fn joined_tokens(&self) -> usize {
        JOINED_TOKENS
    }

    fn release(&self) {
        self.weights.release();
    }
}

/// Cuts `rows` into even batches: long enough that decoding the weights again for each costs little, and
/// short enough that a batch's activations stay in the last-level cache.
fn batches(rows: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let length = rows.div_ceil(rows.div_ceil(768));
    (0..rows).step_by(length).map(move |start| start..rows.min(start + length))
}

/// The first `length` values of a buffer that is kept between layers, since fresh pages are slow.
fn reuse(buffer: &mut Vec<f32>, length: usize) -> &mut [f32] {
    buffer.resize(buffer.len().max(length), 0.0);
    &mut buffer[..length]
}

/// Runs `work` on every row, with its index, in parallel. Mark it `#[inline(always)]` to have it vectorised.
fn for_rows(values: &mut [f32], width: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
    let rows = values.par_chunks_mut(width).enumerate().with_min_len((16 << 10) / width + 1);
    rows.for_each(|(index, row)| vectorised!(work(index, row)));
}

/// `row / sqrt(mean(row²) + epsilon) * gain`, in place.
#[inline(always)]
fn rms_norm(row: &mut [f32], gain: &[f32], epsilon: f32) {
    let scale = 1.0 / (rows::sum_of_squares(row) / row.len() as f32 + epsilon).sqrt();
    row.iter_mut().zip(gain).for_each(|(value, gain)| *value *= scale * gain);
}

/// The gain of one of Qwen3.5's norms, whose weights are centred on zero.
fn offset_gain(weights: &Weights, norm: &str) -> Vec<f32> {
    weights.values(&format!("{norm}.weight")).into_iter().map(|weight| 1.0 + weight).collect()
}
