//! Rotary positions and softmax attention.

use std::ops::Range;

use d3pack_kernels::{Matrix, MatrixMut, Right, Update, matmul, rows, vectorised};
use rayon::prelude::*;

use super::rows::reuse;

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
    /// Keys that every query sees.
    pub shared: Range<usize>,
    /// The first of the other keys, which some do.
    pub first_own: usize,
    /// Where those that a query sees end: after at least one, and no sooner than for the query before.
    pub own_end: &'a (dyn Fn(usize) -> usize + Sync),
}

impl Attention<'_> {
    pub fn run(&self, output: &mut [f32]) {
        let dim = self.head_dim;
        let heads = self.queries.columns() / self.query_stride;
        let group = heads / (self.keys.columns() / dim);
        // A larger tile only adds zeros to the end of a sum, so the threads change no bit.
        let tile = self.queries.rows().div_ceil(2 * rayon::current_num_threads()).clamp(48, 192);
        output.par_chunks_mut(tile * heads * dim).enumerate().for_each_init(
            Vec::new,
            |scores, (index, output)| {
                let rows = index * tile..index * tile + output.len() / (heads * dim);
                let own = self.first_own..(self.own_end)(rows.end - 1);
                let shared = self.shared.len();
                let seen = shared + own.len();
                // Runs of keys, each with its columns among the scores.
                let runs = [(own, shared..seen), (self.shared.clone(), 0..shared)];
                let runs = &runs[..if shared == 0 { 1 } else { 2 }];
                let scores = reuse(scores, rows.len() * seen);
                for head in 0..heads {
                    let query = head * self.query_stride;
                    let key = head / group * dim..(head / group + 1) * dim;
                    for (keys, columns) in runs {
                        matmul(
                            self.queries.block(rows.clone(), query..query + dim),
                            Right::Transposed(self.keys.block(keys.clone(), key.clone())),
                            MatrixMut::new(scores, seen).block(0..rows.len(), columns.clone()),
                            Update::Overwrite,
                        );
                    }
                    vectorised!(for (row, scores) in rows.clone().zip(scores.chunks_exact_mut(seen)) {
                        let (visible, after) =
                            scores.split_at_mut(shared + (self.own_end)(row) - self.first_own);
                        rows::softmax(visible);
                        after.fill(0.0);
                    });
                    for ((keys, columns), update) in runs.iter().zip([Update::Overwrite, Update::Add]) {
                        matmul(
                            Matrix::new(scores, seen).block(0..rows.len(), columns.clone()),
                            Right::Plain(self.values.block(keys.clone(), key.clone())),
                            MatrixMut::new(output, heads * dim)
                                .block(0..rows.len(), head * dim..(head + 1) * dim),
                            update,
                        );
                    }
                }
            },
        );
    }
}
