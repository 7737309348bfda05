//! Matrix products and the convolution.

use d3pack_kernels::{
    Matrix, MatrixMut, QuantisedRows, Right, Rounding, Stored, Update, matmul, matmul_int16, transpose,
    vectorised,
};
use rayon::prelude::*;

use super::elementwise::for_pieces;
use super::view::View;

/// A batch of matrices.
pub struct Operand<'a> {
    pub values: &'a [f32],
    pub shape: &'a [usize],
    pub transposed: bool,
}

impl Operand<'_> {
    /// The matrix that meets number `index` of the broadcast batch, and its width.
    fn matrix(&self, batch: &[usize], index: usize) -> (&[f32], usize) {
        let (own_batch, matrix) = self.shape.split_at(self.shape.len() - 2);
        let size = matrix[0] * matrix[1];
        (&self.values[View::broadcast(own_batch, batch).offset(index) * size..][..size], matrix[1])
    }
}

pub fn batched(left: Operand, right: Operand, shape: &[usize], output: &mut [f32], rounding: Rounding) {
    let batch = &shape[..shape.len() - 2];
    let rows = shape[shape.len() - 2];
    let columns = shape[shape.len() - 1];
    output.par_chunks_mut(rows * columns).enumerate().for_each_init(Vec::new, |turned, (index, output)| {
        let (a, a_width) = left.matrix(batch, index);
        let (b, b_width) = right.matrix(batch, index);
        let mut a = Matrix::new(a, a_width);
        let b = Matrix::new(b, b_width);
        if left.transposed {
            let inner = left.shape[left.shape.len() - 2];
            turned.resize(rows * inner, 0.0);
            transpose(a, MatrixMut::new(turned, inner));
            a = Matrix::new(turned, inner);
        }
        let b = if right.transposed { Right::Transposed(b) } else { Right::Plain(b) };
        matmul(a, b, MatrixMut::new(output, columns), Update::Overwrite);
        for_pieces(output, 1, rounding, |_, _| {});
    });
}

/// A `linear`'s weights, by how they are multiplied.
pub enum Weights<'a> {
    Float(Stored<'a>, Rounding),
    Int8(Stored<'a>),
}

pub fn linear(input: Matrix, weights: Weights, bias: &[f32], output: &mut [f32], rounding: Rounding) {
    let target = MatrixMut::new(output, bias.len());
    match weights {
        Weights::Float(stored, own) => matmul(input, Right::Weights(stored, own), target, Update::Overwrite),
        Weights::Int8(stored) => {
            let mut rows = QuantisedRows::default();
            rows.set(input);
            matmul_int16(&rows, stored, target, Update::Overwrite);
        }
    }
    for_pieces(output, bias.len(), rounding, |_, piece| {
        vectorised!(for row in piece.chunks_exact_mut(bias.len()) {
            row.iter_mut().zip(bias).for_each(|(value, bias)| *value += bias);
        });
    });
}

/// `shape` is the input's `[batch, channels, length]`.
pub fn depthwise(
    input: &[f32],
    shape: &[usize],
    filters: &[f32],
    left_pad: usize,
    output: &mut [f32],
    rounding: Rounding,
) {
    let channels = shape[1];
    let length = shape[2];
    let taps = filters.len() / channels;
    let width = output.len() / (shape[0] * channels);
    for_pieces(output, width, rounding, |start, piece| {
        piece.fill(0.0);
        vectorised!(for (row, output) in (start / width..).zip(piece.chunks_exact_mut(width)) {
            let input = &input[row * length..][..length];
            for (tap, weight) in filters[row % channels * taps..][..taps].iter().enumerate() {
                let targets = &mut output[left_pad.saturating_sub(tap).min(width)..];
                let sources = &input[tap.saturating_sub(left_pad).min(length)..];
                targets.iter_mut().zip(sources).for_each(|(target, source)| *target += weight * source);
            }
        });
    });
}
