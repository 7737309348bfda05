//! Rotary positions and softmax attention.

use d3pack_kernels::{Matrix, MatrixMut, Right, Update, matmul, rows, vectorised};
use rayon::prelude::*;

use super::reuse;

/// Turns the leading `cos.len()` dimensions of one head.
#[inline(always)]
pub fn rotate(head: &mut [f32], cos: &[f32], sin: &[f32]) {
    let (firsts, seconds) = head[..cos.len()].split_at_mut(cos.len() / 2);
    for ((first, second), (cos, sin)) in firsts.iter_mut().zip(seconds).zip(cos.iter().zip(sin)) {
        (*first, *second) = (*first * cos - *second * sin, *second * cos + *first * sin);
    }
}

/// Rows are tokens, and each row holds its heads side by side.
pub struct Attention<'a> {
    /// Already scaled.
    pub queries: Matrix<'a>,
    /// The columns from one query head to the next.
    pub query_stride: usize,
    pub keys: Matrix<'a>,
    pub values: Matrix<'a>,
    pub head_dim: usize,
    /// For causal attention, the position of the first query.
    pub causal_from: Option<usize>,
}

impl Attention<'_> {
    pub fn run(&self, output: &mut [f32]) {
        let (dim, heads) = (self.head_dim, self.queries.columns() / self.query_stride);
        let group = heads / (self.keys.columns() / dim);
        let tile = self.queries.rows().div_ceil(2 * rayon::current_num_threads()).clamp(48, 192);
        output.par_chunks_mut(tile * heads * dim).enumerate().for_each_init(
            Vec::new,
            |scores, (index, output)| {
                let rows = index * tile..index * tile + output.len() / (heads * dim);
                let seen_by = |row: usize| self.causal_from.map_or(self.keys.rows(), |first| first + row + 1);
                let seen = seen_by(rows.end - 1);
                let scores = reuse(scores, rows.len() * seen);
                for head in 0..heads {
                    let (own, shared) =
                        (head * self.query_stride, head / group * dim..(head / group + 1) * dim);
                    let keys = Right::Transposed(self.keys.block(0..seen, shared.clone()));
                    matmul(
                        self.queries.block(rows.clone(), own..own + dim),
                        keys,
                        MatrixMut::new(scores, seen),
                        Update::Overwrite,
                    );
                    vectorised!(for (row, scores) in rows.clone().zip(scores.chunks_exact_mut(seen)) {
                        let (visible, hidden) = scores.split_at_mut(seen_by(row));
                        rows::softmax(visible);
                        hidden.fill(0.0);
                    });
                    let mixed = MatrixMut::new(output, heads * dim)
                        .block(0..rows.len(), head * dim..(head + 1) * dim);
                    matmul(
                        Matrix::new(scores, seen),
                        Right::Plain(self.values.block(0..seen, shared)),
                        mixed,
                        Update::Overwrite,
                    );
                }
            },
        );
    }
}
