//! The exact f32 product.

use std::ops::Range;

use super::schedule::{self, Product, TileAt};
use super::{Step, Tile, Update, WIDTH, WideTile, portable};
use crate::simd::Level;
use crate::transpose::transpose_with;
use crate::{Matrix, MatrixMut, Rounding, Simd, Stored};

/// The right operand of [`matmul`].
#[derive(Clone, Copy, Debug)]
pub enum Right<'a> {
    /// `[inner, columns]`.
    Plain(Matrix<'a>),
    /// `[columns, inner]`.
    Transposed(Matrix<'a>),
    /// `[columns, inner]`, decoded and then rounded.
    Weights(Stored<'a>, Rounding),
}

/// Writes `left × right` to `output`, or adds it, on all threads where that pays.
pub fn matmul(left: Matrix, right: Right, output: MatrixMut, update: Update) {
    matmul_with(Simd::active(), left, right, output, update);
}

pub(super) fn matmul_with(simd: Simd, left: Matrix, right: Right, output: MatrixMut, update: Update) {
    let (inner, columns) = match right {
        Right::Plain(matrix) => (matrix.rows, matrix.columns),
        Right::Transposed(matrix) => (matrix.columns, matrix.rows),
        Right::Weights(weights, _) => (weights.columns, weights.rows),
    };
    assert_eq!((left.rows, left.columns, output.columns), (output.rows, inner, columns));
    schedule::run(&FloatProduct { simd, left, right }, inner, output, update);
}

struct FloatProduct<'a> {
    simd: Simd,
    left: Matrix<'a>,
    right: Right<'a>,
}

impl FloatProduct<'_> {
    #[inline(always)]
    fn left_rows<const ROWS: usize>(&self, at: TileAt, depth: usize) -> [&[f32]; ROWS] {
        std::array::from_fn(|row| &self.left.row(at.row + row)[at.step..][..depth])
    }
}

impl Product for FloatProduct<'_> {
    const PANEL_STEPS: usize = 256;

    fn pack(&self, steps: Range<usize>, columns: Range<usize>, panel: &mut [Step], scratch: &mut [f32]) {
        if columns.len() < WIDTH {
            panel.fill(Step([0.0; WIDTH]));
        }
        let depth = steps.len();
        let width = columns.len();
        let rows = match self.right {
            Right::Plain(matrix) => {
                for (step, packed) in steps.zip(panel) {
                    match matrix.row(step)[columns.clone()].as_chunks() {
                        ([whole], _) => packed.0 = *whole,
                        (_, part) => packed.0[..width].copy_from_slice(part),
                    }
                }
                return;
            }
            Right::Transposed(matrix) => matrix.block(columns, steps),
            Right::Weights(weights, rounding) => {
                let decoded = &mut scratch[..width * depth];
                for (column, values) in columns.zip(decoded.chunks_exact_mut(depth)) {
                    weights.read(column, steps.start, values);
                }
                rounding.apply(decoded);
                Matrix::new(decoded, depth)
            }
        };
        let panel = MatrixMut::new(bytemuck::cast_slice_mut(panel), WIDTH);
        transpose_with(self.simd, rows, panel.block(0..depth, 0..width));
    }

    #[inline(always)]
    fn tile<const ROWS: usize>(&self, at: TileAt, panel: &[Step], tile: Tile<ROWS>, update: Update) {
        let left = self.left_rows(at, panel.len());
        match self.simd.0 {
            Level::Portable => portable::float_tile(left, panel, tile, update),
            // SAFETY: a `Simd` of this level exists only where AVX2 and FMA do.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512Bw | Level::Avx512 => unsafe {
                super::avx2::float_tile(left, panel, tile, update)
            },
            // SAFETY: a `Simd` of this level exists only where NEON does.
            #[cfg(target_arch = "aarch64")]
            Level::Neon => unsafe { super::neon::float_tile(left, panel, tile, update) },
        }
    }

    #[inline(always)]
    fn wide_tile<const ROWS: usize>(
        &self,
        at: TileAt,
        panels: &[Step],
        tile: WideTile<ROWS>,
        update: Update,
    ) {
        #[cfg(target_arch = "x86_64")]
        if matches!(self.simd.0, Level::Avx512Bw | Level::Avx512) {
            let left = self.left_rows(at, panels.len() / super::SPAN);
            // SAFETY: a `Simd` of this level exists only where AVX-512 does.
            return unsafe { super::avx512::float_tile(left, panels, tile, update) };
        }
        self.each_tile(at, panels, tile, update);
    }
}
