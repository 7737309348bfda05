//! Element-wise and row-wise operations.

use d3pack_kernels::{Rounding, activation, rows, vectorised};
use rayon::prelude::*;

use super::view::View;
use crate::op::{Binary, Unary};

/// Values per task: few enough to stay in the first-level cache from being copied to being rounded.
pub const PIECE: usize = 4096;

/// Runs `work` on pieces of whole rows, in parallel, and rounds what it leaves. It is told where its piece starts.
pub fn for_pieces(
    output: &mut [f32],
    width: usize,
    rounding: Rounding,
    work: impl Fn(usize, &mut [f32]) + Sync,
) {
    let length = (PIECE / width).max(1) * width;
    output.par_chunks_mut(length).enumerate().with_min_len(16 * PIECE / length + 1).for_each(
        |(index, piece)| {
            work(index * length, piece);
            rounding.apply(piece);
        },
    );
}

pub fn unary(function: Unary, piece: &mut [f32]) {
    #[inline(always)]
    fn map(piece: &mut [f32], function: impl Fn(f32) -> f32) {
        piece.iter_mut().for_each(|value| *value = function(*value));
    }
    vectorised!(match function {
        Unary::Exp => map(piece, activation::exp),
        Unary::Rsqrt { epsilon } => map(piece, |x| 1.0 / (x + epsilon).sqrt()),
        Unary::Sigmoid => map(piece, activation::sigmoid),
        Unary::Silu => map(piece, activation::silu),
        Unary::Softplus => map(piece, activation::softplus),
        Unary::GeluTanh => map(piece, activation::gelu_tanh),
        Unary::GeluErf => map(piece, activation::gelu_erf),
        Unary::Clip { low, high } => map(piece, |x| -larger(-larger(x, low), -high)),
    });
}

/// Unlike `f32::max`, this keeps a NaN, so that a fault reaches the output.
#[inline(always)]
fn larger(x: f32, y: f32) -> f32 {
    if x < y || y.is_nan() { y } else { x }
}

pub fn binary(function: Binary, view: &View, right: &[f32], start: usize, piece: &mut [f32]) {
    vectorised!(match function {
        Binary::Add => view.combine(right, start, piece, |x, y| *x += y),
        Binary::Sub => view.combine(right, start, piece, |x, y| *x -= y),
        Binary::Mul => view.combine(right, start, piece, |x, y| *x *= y),
        Binary::Maximum => view.combine(right, start, piece, |x, y| *x = larger(*x, y)),
    });
}

pub fn gather(view: &View, source: &[f32], start: usize, piece: &mut [f32]) {
    vectorised!(view.combine(source, start, piece, |target, value| *target = value));
}

pub fn reduce(input: &[f32], mean: bool, output: &mut [f32], rounding: Rounding) {
    let width = input.len() / output.len();
    let divisor = if mean { width as f32 } else { 1.0 };
    output.par_chunks_mut(64).zip(input.par_chunks(64 * width)).for_each(|(totals, input)| {
        vectorised!(for (total, row) in totals.iter_mut().zip(input.chunks_exact(width)) {
            *total = rows::sum(row) / divisor;
        });
        rounding.apply(totals);
    });
}

pub fn softmax(piece: &mut [f32], width: usize) {
    vectorised!(for row in piece.chunks_exact_mut(width) {
        rows::softmax(row);
    });
}

pub fn layer_norm(piece: &mut [f32], gain: &[f32], bias: &[f32], epsilon: f32) {
    vectorised!(for row in piece.chunks_exact_mut(gain.len()) {
        rows::layer_norm(row, gain, bias, epsilon);
    });
}
