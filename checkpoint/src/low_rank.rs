//! One tensor's update, computed a few rows at a time.
//!
//! Each value is summed over the rank in order, then scaled, then added, with no fused operation. Its bits
//! therefore depend on neither the CPU nor how the rows are divided among threads.

use d3pack_kernels::vectorised;

/// The columns whose sums are held in registers together.
const TILE: usize = 32;

/// What some rows of an update are computed from.
pub struct Factors {
    pub(crate) first_row: usize,
    pub(crate) rank: usize,
    /// `[rows, rank]`.
    pub(crate) left: Vec<f32>,
    /// `[rank, columns]`.
    pub(crate) right: Vec<f32>,
    pub(crate) scale: f32,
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
