//! The product of int8 weights with activations rounded to 16 bits: twice the multiplications per instruction.

use std::ops::Range;

use rayon::prelude::*;

use super::schedule::{self, Product, TileAt};
use super::{Step, Tile, Update, WIDTH, portable};
use crate::quantise::{largest_magnitude, nearest_integer};
use crate::simd::Level;
use crate::transpose::transpose_with;
use crate::{Matrix, MatrixMut, Simd, Stored, vectorised};

/// The values that share a scale. 512 products of an i16 and an i8 are the most that an i32 can sum.
const GROUP: usize = 512;

/// Rows rounded to i16, with a scale for each row's every group of columns. It keeps its buffers between uses.
#[derive(Debug, Default)]
pub struct QuantisedRows {
    /// Group-major, so that a tile's rows lie together: `[groups, rows, GROUP / 2]`.
    pairs: Vec<[i16; 2]>,
    /// `[groups, rows]`.
    scales: Vec<f32>,
    rows: usize,
    columns: usize,
}

impl QuantisedRows {
    /// Replaces the content by `matrix`. A group that holds NaN or infinity makes its products NaN.
    pub fn set(&mut self, matrix: Matrix) {
        (self.rows, self.columns) = (matrix.rows, matrix.columns);
        let count = matrix.columns.div_ceil(GROUP) * matrix.rows;
        self.pairs.resize(self.pairs.len().max(count * GROUP / 2), [0; 2]);
        self.scales.resize(count, 0.0);
        let groups = self.pairs.par_chunks_mut(GROUP / 2).zip(&mut self.scales).enumerate();
        groups.with_min_len(64).for_each(|(index, (pairs, scale))| {
            let values = &matrix.row(index % matrix.rows)[index / matrix.rows * GROUP..];
            let values = &values[..values.len().min(GROUP)];
            // The floor keeps the reciprocal finite.
            let largest = largest_magnitude(values);
            *scale = if largest.is_finite() { largest.max(1e-30) / 32767.0 } else { f32::NAN };
            let (rounded, padding) = pairs.as_flattened_mut().split_at_mut(values.len());
            let factor = 1.0 / *scale;
            vectorised!(for (rounded, value) in rounded.iter_mut().zip(values) {
                *rounded = nearest_integer(value * factor) as i16;
            });
            padding.fill(0);
        });
    }
}

/// Writes `left × weightsᵀ` to `output`, or adds it. The weights must be int8.
pub fn matmul_int16(left: &QuantisedRows, weights: Stored, output: MatrixMut, update: Update) {
    matmul_int16_with(Simd::active(), left, weights, output, update);
}

pub(super) fn matmul_int16_with(
    simd: Simd,
    left: &QuantisedRows,
    weights: Stored,
    output: MatrixMut,
    update: Update,
) {
    assert!(weights.is_int8());
    assert_eq!((left.rows, left.columns, output.columns), (output.rows, weights.columns, weights.rows));
    let mut scales = vec![[0.0; WIDTH]; weights.rows.div_ceil(WIDTH)];
    (0..weights.rows).for_each(|row| scales[row / WIDTH][row % WIDTH] = weights.scale(row));
    schedule::run(&IntegerProduct { simd, left, weights, scales }, left.columns.div_ceil(2), output, update);
}

struct IntegerProduct<'a> {
    simd: Simd,
    left: &'a QuantisedRows,
    weights: Stored<'a>,
    scales: Vec<[f32; WIDTH]>,
}

/// What turns a tile's integer sums back into floats.
pub(super) struct Scales<'a, const ROWS: usize> {
    pub rows: [f32; ROWS],
    pub columns: &'a [f32; WIDTH],
}

impl Product for IntegerProduct<'_> {
    const PANEL_STEPS: usize = GROUP / 2;

    fn pack(&self, steps: Range<usize>, columns: Range<usize>, panel: &mut [Step], scratch: &mut [f32]) {
        let (depth, width, inner) = (steps.len(), columns.len(), self.weights.columns);
        let widened = &mut scratch[..width * depth];
        vectorised!(for (column, pairs) in columns.zip(widened.chunks_exact_mut(depth)) {
            let bytes = &self.weights.bytes[column * inner..][2 * steps.start..inner.min(2 * steps.end)];
            // After an odd last column one value is stale; it meets a zero of the left operand.
            for (value, &byte) in bytemuck::cast_slice_mut::<f32, i16>(pairs).iter_mut().zip(bytes) {
                *value = i16::from(byte as i8);
            }
        });
        let panel = MatrixMut::new(bytemuck::cast_slice_mut(panel), WIDTH);
        transpose_with(self.simd, Matrix::new(widened, depth), panel.block(0..depth, 0..width));
    }

    #[inline(always)]
    fn tile<const ROWS: usize>(&self, at: TileAt, panel: &[Step], tile: Tile<ROWS>, update: Update) {
        let first = at.step / Self::PANEL_STEPS * self.left.rows + at.row;
        let left =
            std::array::from_fn(|row| &self.left.pairs[(first + row) * Self::PANEL_STEPS..][..panel.len()]);
        let rows = std::array::from_fn(|row| self.left.scales[first + row]);
        let scales = Scales { rows, columns: &self.scales[at.column / WIDTH] };
        match self.simd.0 {
            Level::Portable => portable::integer_tile(left, panel, scales, tile, update),
            // SAFETY: a `Simd` of this level exists only where AVX2 and FMA do.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { super::avx2::integer_tile(left, panel, scales, tile, update) },
            // SAFETY: a `Simd` of this level exists only where NEON does.
            #[cfg(target_arch = "aarch64")]
            Level::Neon => unsafe { super::neon::integer_tile(left, panel, scales, tile, update) },
        }
    }
}
