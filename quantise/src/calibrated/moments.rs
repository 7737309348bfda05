//! What a projection's inputs say about the cost of its rounding errors.

use std::ops::Range;

use d3pack_kernels::{Matrix, MatrixMut, Right, Update, matmul, transpose, vectorised};
use rayon::prelude::*;

/// Runs of this many columns or fewer are not worth a matrix product.
pub const LEAF: usize = 6;
/// The rows of a symmetric product that are computed at a time. More would waste more below the diagonal.
const STRIPE: usize = 192;
/// The share of the diagonal's mean that is added to it. Without it, errors would be pushed into whatever
/// directions these few inputs happen to miss.
const DAMPING: f64 = 0.01;
/// The share of itself that each value of the diagonal gains too, which keeps an outlier's own rounding in f32 small.
const OWN_DAMPING: f32 = 0.001;

/// XᵀX for the inputs X seen so far, on and above its diagonal.
pub struct Moments {
    sums: Vec<f32>,
    width: usize,
}

/// The Cholesky factor of some moments.
pub struct Factor {
    /// The columns from the least used to the most, which is rounded first while all others can still make up for it.
    pub(super) order: Vec<usize>,
    /// In that order, above the diagonal, each row divided by its value on the diagonal.
    rows: Vec<f32>,
}

impl Moments {
    pub fn new(width: usize) -> Self {
        Self { sums: vec![0.0; width * width], width }
    }

    /// Counts these whole rows.
    pub fn add(&mut self, inputs: &[f32]) {
        add_products(Matrix::new(inputs, self.width), 1.0, &mut self.sums, self.width);
    }

    /// None if an input was not finite, or its square is not.
    pub fn factor(self) -> Option<Factor> {
        let Self { sums, width } = self;
        let diagonal: Vec<_> = sums.iter().step_by(width + 1).copied().collect();
        let mean = diagonal.iter().map(|&sum| f64::from(sum)).sum::<f64>() / width as f64;
        if !mean.is_finite() {
            return None;
        }
        let mut order: Vec<_> = (0..width).collect();
        order.sort_by(|&a, &b| diagonal[a].total_cmp(&diagonal[b]));
        // With inputs that are all zero this leaves the identity, and so rounding to nearest.
        let unit = 1.0 / mean.max(1e-30) as f32;
        let mut rows = vec![0.0; sums.len()];
        rows.par_chunks_mut(width).enumerate().for_each(|(index, row)| {
            let own = order[index];
            for (value, &other) in row[index..].iter_mut().zip(&order[index..]) {
                *value = sums[own.min(other) * width + own.max(other)] * unit;
            }
            row[index] += row[index] * OWN_DAMPING + DAMPING as f32;
        });
        drop(sums);
        factorise(&mut rows, width, 0..width);
        for (index, row) in rows.chunks_exact_mut(width).enumerate() {
            let pivot = row[index];
            row[index..].iter_mut().for_each(|value| *value /= pivot);
        }
        Some(Factor { order, rows })
    }
}

impl Factor {
    /// Above its diagonal: the share of a later column's error that each column takes on.
    pub(super) fn feedback(&self) -> Matrix<'_> {
        Matrix::new(&self.rows, self.order.len())
    }
}

/// Turns these rows into the factor's, given that all earlier ones have been subtracted from them.
fn factorise(matrix: &mut [f32], width: usize, rows: Range<usize>) {
    if rows.len() > LEAF {
        let middle = rows.start + (rows.len() / 2).next_multiple_of(LEAF);
        factorise(matrix, width, rows.start..middle);
        let (done, rest) = matrix[..rows.end * width].split_at_mut(middle * width);
        add_products(Matrix::new(done, width).block(rows.start..middle, middle..width), -1.0, rest, width);
        return factorise(matrix, width, middle..rows.end);
    }
    for index in rows.clone() {
        let (row, later) = matrix[index * width..rows.end * width].split_at_mut(width);
        // Exact arithmetic would leave at least the damping.
        row[index] = row[index].max(DAMPING as f32);
        let root = row[index].sqrt();
        vectorised!({
            row[index..].iter_mut().for_each(|value| *value /= root);
            for (own, other) in (index + 1..).zip(later.chunks_exact_mut(width)) {
                let share = row[own];
                other[own..].iter_mut().zip(&row[own..]).for_each(|(value, done)| *value -= share * done);
            }
        });
    }
}

/// Adds the first rows of `sign · inputsᵀ inputs`, from the diagonal on, to the last columns of the rows in `target`.
fn add_products(inputs: Matrix, sign: f32, target: &mut [f32], width: usize) {
    let count = inputs.rows();
    let columns = inputs.columns();
    target.par_chunks_mut(STRIPE * width).enumerate().with_max_len(1).for_each(|(index, stripe)| {
        let first = index * STRIPE;
        let height = stripe.len() / width;
        let mut transposed = vec![0.0; height * count];
        transpose(inputs.block(0..count, first..first + height), MatrixMut::new(&mut transposed, count));
        transposed.iter_mut().for_each(|value| *value *= sign);
        matmul(
            Matrix::new(&transposed, count),
            Right::Plain(inputs.block(0..count, first..columns)),
            MatrixMut::new(stripe, width).block(0..height, width - columns + first..width),
            Update::Add,
        );
    });
}
