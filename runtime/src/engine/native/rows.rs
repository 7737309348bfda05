//! Working through activations a row, or a batch of rows, at a time.

use std::borrow::Cow;

use d3pack_kernels::{rows, vectorised};
use rayon::prelude::*;

use crate::engine::weights::Weights;

/// Cuts `rows` into even batches: long enough that decoding the weights again for each costs little, and
/// short enough that a batch's activations stay in the last-level cache.
pub fn batches(rows: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let length = rows.div_ceil(rows.div_ceil(768));
    (0..rows).step_by(length).map(move |start| start..rows.min(start + length))
}

/// The first `length` values of a buffer that is kept between layers, since fresh pages are slow.
pub fn reuse(buffer: &mut Vec<f32>, length: usize) -> &mut [f32] {
    buffer.resize(buffer.len().max(length), 0.0);
    &mut buffer[..length]
}

/// Runs `work` on every row, with its index, in parallel. Mark it `#[inline(always)]` to have it vectorised.
pub fn for_rows(values: &mut [f32], width: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
    let rows = values.par_chunks_mut(width).enumerate().with_min_len((16 << 10) / width + 1);
    rows.for_each(|(index, row)| vectorised!(work(index, row)));
}

/// `row / sqrt(mean(row²) + epsilon) * gain`, in place.
#[inline(always)]
pub fn rms_norm(row: &mut [f32], gain: &[f32], epsilon: f32) {
    let scale = 1.0 / (rows::sum_of_squares(row) / row.len() as f32 + epsilon).sqrt();
    row.iter_mut().zip(gain).for_each(|(value, gain)| *value *= scale * gain);
}

/// The gain of one of Qwen3.5's norms, whose weights are centred on zero.
pub fn offset_gain(weights: &Weights, norm: &str) -> Vec<f32> {
    weights.values(&format!("{norm}.weight")).into_iter().map(|weight| 1.0 + weight).collect()
}

/// These rows of `matrix`, which ascend.
pub fn gather<'a>(matrix: &'a [f32], rows: &[usize], width: usize) -> Cow<'a, [f32]> {
    match rows {
        [first, .., last] if last - first + 1 == rows.len() => {
            matrix[first * width..(last + 1) * width].into()
        }
        _ => rows.iter().flat_map(|row| &matrix[row * width..][..width]).copied().collect(),
    }
}
