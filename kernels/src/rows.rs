//! Reductions and normalisations of one row. Inlined, so that they vectorise inside [`crate::vectorised`].

use crate::activation::exp;

const LANES: usize = 32;

/// Folds in separate lanes, which the compiler may not do to floats by itself.
#[inline(always)]
fn fold(row: &[f32], start: f32, step: impl Fn(f32, f32) -> f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    let (blocks, rest) = row.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for block in blocks {
        for lane in 0..LANES {
            lanes[lane] = step(lanes[lane], block[lane]);
        }
    }
    let quarter: [f32; 8] = std::array::from_fn(|lane| {
        merge(merge(lanes[lane], lanes[lane + 8]), merge(lanes[lane + 16], lanes[lane + 24]))
    });
    rest.iter().fold(quarter.into_iter().fold(start, &merge), |total, &value| step(total, value))
}

#[inline(always)]
pub fn sum(row: &[f32]) -> f32 {
    fold(row, 0.0, |total, value| total + value, |a, b| a + b)
}

#[inline(always)]
pub fn sum_of_squares(row: &[f32]) -> f32 {
    fold(row, 0.0, |total, value| total + value * value, |a, b| a + b)
}

#[inline(always)]
pub fn softmax(row: &mut [f32]) {
    // Weights this far below the largest cannot move a sum, and would make subnormal products.
    const NEGLIGIBLE: f32 = -50.0;
    let larger = |a: f32, b: f32| if b > a { b } else { a };
    let largest = fold(row, f32::NEG_INFINITY, larger, larger);
    for value in row.iter_mut() {
        let gap = *value - largest;
        *value = if gap < NEGLIGIBLE { 0.0 } else { exp(gap) };
    }
    let scale = 1.0 / sum(row);
    row.iter_mut().for_each(|value| *value *= scale);
}

#[inline(always)]
pub fn layer_norm(row: &mut [f32], gain: &[f32], bias: &[f32], epsilon: f32) {
    let mean = sum(row) / row.len() as f32;
    row.iter_mut().for_each(|value| *value -= mean);
    let scale = 1.0 / (sum_of_squares(row) / row.len() as f32 + epsilon).sqrt();
    for ((value, gain), bias) in row.iter_mut().zip(gain).zip(bias) {
        *value = *value * scale * gain + bias;
    }
}
