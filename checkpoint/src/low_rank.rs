//! One tensor's update, computed a few rows at a time.
//!
//! Each value is summed over the rank in order, then scaled, then added, with no fused operation. Its bits
//! therefore depend on neither the CPU nor how the rows are divided among threads.

use std::ops::Range;

use d3pack_base::Result;
use d3pack_kernels::vectorised;

use crate::SourceTensor;

/// The columns whose sums are held in registers together.
const TILE: usize = 32;

/// The update `scale · B A`, or for a table of embeddings its transpose.
#[derive(Clone, Debug)]
pub struct LowRank {
    pub a: SourceTensor,
    pub b: SourceTensor,
    pub scale: f32,
    pub(crate) is_transposed: bool,
}

/// What some rows of an update are computed from.
pub struct Factors {
    first_row: usize,
    rank: usize,
    /// `[rows, rank]`.
    left: Vec<f32>,
    /// `[rank, columns]`.
    right: Vec<f32>,
    scale: f32,
}

impl LowRank {
    /// Reads the factors of these rows.
    pub fn factors(&self, rows: Range<usize>) -> Result<Factors> {
        let rank = self.a.shape[0];
        let read = |tensor: &SourceTensor, first: usize, length: usize| {
            let mut values = vec![0.0; length];
            tensor.read_base(first, &mut Vec::new(), &mut values).map(|()| values)
        };
        let (left, right) = if self.is_transposed {
            let part = |k| read(&self.a, k * self.a.shape[1] + rows.start, rows.len());
            let left = (0..rank).map(part).collect::<Result<Vec<_>>>()?.concat();
            (transposed(&left, rows.len()), transposed(&read(&self.b, 0, self.b.elements())?, rank))
        } else {
            (read(&self.b, rows.start * rank, rows.len() * rank)?, read(&self.a, 0, self.a.elements())?)
        };
        Ok(Factors { first_row: rows.start, rank, left, right, scale: self.scale })
    }
}

fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| values[column..].iter().step_by(columns).copied()).collect()
}

impl Factors {
    /// Adds the update to whole rows, of which the first is the tensor's row `first_row`.
    pub fn add_to(&self, first_row: usize, values: &mut [f32]) {
        let columns = self.right.len() / self.rank;
        let left =
            &self.left[(first_row - self.first_row) * self.rank..][..values.len() / columns * self.rank];
        let tiled = columns - columns % TILE;
        vectorised!({
            for column in (0..tiled).step_by(TILE) {
                self.add_columns::<TILE>(left, column, values);
            }
            for column in tiled..columns {
                self.add_columns::<1>(left, column, values);
            }
        });
    }

    #[inline(always)]
    fn add_columns<const N: usize>(&self, left: &[f32], first: usize, values: &mut [f32]) {
        let columns = self.right.len() / self.rank;
        for (row, left) in values.chunks_exact_mut(columns).zip(left.chunks_exact(self.rank)) {
            let mut sums = [0.0_f32; N];
            for (k, weight) in left.iter().enumerate() {
                let right = &self.right[k * columns + first..][..N];
                sums.iter_mut().zip(right).for_each(|(sum, value)| *sum += weight * value);
            }
            row[first..][..N].iter_mut().zip(sums).for_each(|(value, sum)| *value += sum * self.scale);
        }
    }
}
