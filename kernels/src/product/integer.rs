//! Products in 16-bit integers: twice the multiplications per instruction.
//!
//! int8 weights are used as they are. Float weights are rounded as they are packed, to about 12 bits.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;

use super::float::{Right, matmul_with};
use super::schedule::{self, Product, TileAt};
use super::{Scales, Step, Tile, Update, WIDTH, WideTile, portable};
use crate::quantise::{largest_magnitude, nearest_integer};
use crate::rows::sum_of_squares;
use crate::simd::Level;
use crate::transpose::transpose_with;
use crate::{Matrix, MatrixMut, Rounding, Simd, Stored, vectorised};

/// The values that share a scale. 512 products of an i16 and an i8 are the most that an i32 can sum.
const GROUP: usize = 512;

/// With float weights, the lengths of a group's two vectors in steps. No sum of products exceeds the product of the
/// lengths, which fits an i32 even after rounding has added 12 to each.
const WEIGHTS_LENGTH: f32 = 32_700.0;
const ACTIVATIONS_LENGTH: f32 = 65_000.0;
/// The least that a length is taken to be, since the squares of smaller values vanish.
const LEAST_LENGTH: f32 = 1e-15;

/// A group is too coarse when most of its values round to fewer steps than this.
const FEWEST_STEPS: i32 = 16;
/// The same with float weights, whose product stands in for an exact one. In a trained model it leaves about one row in
/// thirty to f32, such as a prompt's first, whose error every later token inherits.
const FEWEST_STEPS_WITH_FLOATS: i32 = 256;

/// Rows rounded to i16, with a scale for each row's every group of columns. It keeps its buffers between uses.
#[derive(Debug, Default)]
pub struct QuantisedRows {
    /// Group-major, so that a tile's rows lie together: `[groups, rows, GROUP / 2]`.
    pairs: Vec<[i16; 2]>,
    /// `[groups, rows]`.
    scales: Vec<f32>,
    rows: usize,
    columns: usize,
    meets_floats: bool,
    /// Rows that 16 bits cannot hold, because of an outlier or NaN. They are multiplied in f32 instead.
    exact_rows: Vec<usize>,
    exact_values: Vec<f32>,
}

impl QuantisedRows {
    /// For float weights, whose larger integers leave fewer bits to the rows. The default is for int8 weights.
    pub fn for_floats() -> Self {
        Self { meets_floats: true, ..Self::default() }
    }

    /// Whether [`matmul_int16`] can multiply it by these weights.
    pub fn suits(&self, weights: &Stored) -> bool {
        weights.is_quantised() != self.meets_floats
    }

    /// Replaces the content by `matrix`.
    pub fn set(&mut self, matrix: Matrix) {
        let rows = matrix.rows;
        self.rows = rows;
        self.columns = matrix.columns;
        let count = matrix.columns.div_ceil(GROUP) * rows;
        self.pairs.resize(self.pairs.len().max(count * GROUP / 2), [0; 2]);
        self.scales.resize(count, 0.0);
        let meets_floats = self.meets_floats;
        let groups = self.pairs.par_chunks_mut(GROUP / 2).zip(&mut self.scales).enumerate();
        groups.with_min_len(64).for_each(|(index, (pairs, scale))| {
            let values = &matrix.row(index % rows)[index / rows * GROUP..];
            *scale = round_group(&values[..values.len().min(GROUP)], pairs.as_flattened_mut(), meets_floats);
        });
        self.exact_rows = (0..rows)
            .filter(|&row| self.scales[row..].iter().step_by(rows).any(|scale| scale.is_nan()))
            .collect();
        self.exact_values = self.exact_rows.iter().flat_map(|&row| matrix.row(row)).copied().collect();
        for &row in &self.exact_rows {
            self.scales[row..].iter_mut().step_by(rows).for_each(|scale| *scale = 0.0);
        }
    }
}

/// Returns the scale, or NaN where rounding would lose too much.
fn round_group(values: &[f32], rounded: &mut [i16], meets_floats: bool) -> f32 {
    let largest = largest_magnitude(values);
    // The floor keeps the reciprocal finite.
    let finest = largest.max(1e-30) / 32767.0;
    let scale = if meets_floats { finest.max(length(values) / ACTIVATIONS_LENGTH) } else { finest };
    let factor = 1.0 / scale;
    let fewest = if meets_floats { FEWEST_STEPS_WITH_FLOATS } else { FEWEST_STEPS };
    rounded[values.len()..].fill(0);
    let coarse = vectorised!(rounded.iter_mut().zip(values).fold(0, |coarse, (rounded, &value)| {
        let steps = nearest_integer(value * factor);
        *rounded = steps as i16;
        coarse + u32::from((steps.wrapping_abs() < fewest) & (value != 0.0))
    }));
    if (largest + scale).is_finite() && 2 * coarse as usize <= values.len() { scale } else { f32::NAN }
}

/// NaN if any value is.
fn length(values: &[f32]) -> f32 {
    vectorised!(sum_of_squares(values)).sqrt() + LEAST_LENGTH
}

/// Rounds one output's weights from column `first` on, and returns their scale.
fn round_weights(
    weights: &Stored,
    output: usize,
    first: usize,
    decoded: &mut [f32],
    rounded: &mut [i16],
) -> f32 {
    weights.read(output, first, decoded);
    let scale = length(decoded) / WEIGHTS_LENGTH;
    let factor = 1.0 / scale;
    vectorised!(for (rounded, value) in rounded.iter_mut().zip(&*decoded) {
        *rounded = nearest_integer(value * factor) as i16;
    });
    scale
}

/// Writes `left × weightsᵀ` to `output`, or adds it.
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
    assert!(left.suits(&weights));
    assert_eq!((left.rows, left.columns, output.columns), (output.rows, weights.columns, weights.rows));
    let panels = weights.rows.div_ceil(WIDTH);
    let scales = if left.meets_floats {
        let groups = left.columns.div_ceil(GROUP);
        WeightScales::Grouped { slots: vec![OnceLock::new(); panels * groups], groups }
    } else {
        let mut scales = vec![[0.0; WIDTH]; panels];
        (0..weights.rows).for_each(|row| scales[row / WIDTH][row % WIDTH] = weights.scale(row));
        WeightScales::Stored(scales)
    };
    let MatrixMut { values, columns, stride, .. } = output;
    let output = MatrixMut { values, rows: left.rows, columns, stride };
    schedule::run(&IntegerProduct { simd, left, weights, scales }, left.columns.div_ceil(2), output, update);
    if left.exact_rows.is_empty() {
        return;
    }
    let exact = Matrix::new(&left.exact_values, left.columns);
    let mut products = vec![0.0; left.exact_rows.len() * columns];
    let right = Right::Weights(weights, Rounding::None);
    matmul_with(simd, exact, right, MatrixMut::new(&mut products, columns), Update::Overwrite);
    for (row, products) in left.exact_rows.iter().zip(products.chunks_exact(columns)) {
        values[row * stride..].iter_mut().zip(products).for_each(|(value, product)| *value += product);
    }
}

struct IntegerProduct<'a> {
    simd: Simd,
    left: &'a QuantisedRows,
    weights: Stored<'a>,
    scales: WeightScales,
}

enum WeightScales {
    /// Each panel's, as an int8 output has one for all its groups.
    Stored(Vec<[f32; WIDTH]>),
    /// `[panels, groups]`, each set when it is first packed.
    Grouped { slots: Vec<OnceLock<[f32; WIDTH]>>, groups: usize },
}

impl IntegerProduct<'_> {
    #[inline(always)]
    fn column_scales(&self, column: usize, step: usize) -> &[f32; WIDTH] {
        match &self.scales {
            WeightScales::Stored(scales) => &scales[column / WIDTH],
            WeightScales::Grouped { slots, groups } => slots
                [column / WIDTH * groups + step / Self::PANEL_STEPS]
                .get()
                .expect("a panel is packed before its tiles are computed"),
        }
    }

    /// A tile's rows of the left operand, and their scales.
    #[inline(always)]
    fn left_rows<const ROWS: usize>(&self, at: TileAt, depth: usize) -> ([&[[i16; 2]]; ROWS], [f32; ROWS]) {
        let first = at.step / Self::PANEL_STEPS * self.left.rows + at.row;
        (
            std::array::from_fn(|row| &self.left.pairs[(first + row) * Self::PANEL_STEPS..][..depth]),
            std::array::from_fn(|row| self.left.scales[first + row]),
        )
    }
}

impl Product for IntegerProduct<'_> {
    const PANEL_STEPS: usize = GROUP / 2;

    fn pack(&self, steps: Range<usize>, columns: Range<usize>, panel: &mut [Step], scratch: &mut [f32]) {
        let depth = steps.len();
        let width = columns.len();
        let inner = self.weights.columns;
        let widened = &mut scratch[..width * depth];
        let inputs = 2 * steps.start..inner.min(2 * steps.end);
        // After an odd last column one value is stale; it meets a zero of the left operand.
        let outputs =
            columns.clone().zip(bytemuck::cast_slice_mut::<f32, i16>(widened).chunks_exact_mut(2 * depth));
        if let WeightScales::Grouped { slots, groups } = &self.scales {
            let mut scales = [0.0; WIDTH];
            let decoded = &mut [0.0; GROUP][..inputs.len()];
            for ((column, values), scale) in outputs.zip(&mut scales) {
                *scale = round_weights(&self.weights, column, inputs.start, decoded, values);
            }
            slots[columns.start / WIDTH * groups + steps.start / Self::PANEL_STEPS].get_or_init(|| scales);
        } else {
            vectorised!(for (column, values) in outputs {
                for (value, &byte) in
                    values.iter_mut().zip(&self.weights.bytes[column * inner..][inputs.clone()])
                {
                    *value = i16::from(byte as i8);
                }
            });
        }
        let panel = MatrixMut::new(bytemuck::cast_slice_mut(panel), WIDTH);
        transpose_with(self.simd, Matrix::new(widened, depth), panel.block(0..depth, 0..width));
    }

    #[inline(always)]
    fn tile<const ROWS: usize>(&self, at: TileAt, panel: &[Step], tile: Tile<ROWS>, update: Update) {
        let (left, rows) = self.left_rows(at, panel.len());
        let scales = Scales { rows, columns: self.column_scales(at.column, at.step) };
        match self.simd.0 {
            Level::Portable => portable::integer_tile(left, panel, scales, tile, update),
            // SAFETY: a `Simd` of this level exists only where AVX2 and FMA do.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512Bw | Level::Avx512 => unsafe {
                super::avx2::integer_tile(left, panel, scales, tile, update)
            },
            // SAFETY: a `Simd` of this level exists only where NEON does.
            #[cfg(target_arch = "aarch64")]
            Level::Neon => unsafe { super::neon::integer_tile(left, panel, scales, tile, update) },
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
            let (left, rows) = self.left_rows(at, panels.len() / super::SPAN);
            let scales =
                (rows, std::array::from_fn(|panel| self.column_scales(at.column + panel * WIDTH, at.step)));
            // SAFETY: a `Simd` of either level exists only where AVX-512 and that level's extensions do.
            return unsafe {
                match self.simd.0 {
                    Level::Avx512 => super::avx512::integer_tile_vnni(left, panels, scales, tile, update),
                    _ => super::avx512::integer_tile(left, panels, scales, tile, update),
                }
            };
        }
        self.each_tile(at, panels, tile, update);
    }
}
