//! Error-compensated rounding (GPTQ; Frantar et al., arXiv 2210.17323), in the form that needs no inverse.
//!
//! With inputs X, a row's rounding error e costs |X e|². For XᵀX = RᵀR with R upper triangular that is |R e|², whose
//! term j depends only on columns j and later. So columns are rounded from last to first, each to the step that
//! makes its term least. The scales stay those of rounding to nearest.
//!
//! Every sum runs in a fixed order, so the integers are the same on any CPU. They are frozen: a change of even
//! that order is a new version of calibration.

mod moments;
#[cfg(test)]
mod tests;

use std::ops::Range;

use d3pack_kernels::quantise::{largest_magnitude, nearest_integer};
use d3pack_kernels::{Float, Matrix, MatrixMut, Right, Update, matmul, transpose, vectorised};

use self::moments::LEAF;
pub use self::moments::{Factor, Moments};
use crate::{Encoding, Grid};

impl dyn Encoding {
    /// The stored values of these whole rows, rounded for the inputs that `factor` came from. A row's result does not
    /// depend on the others.
    pub fn calibrated(&self, rows: &[f32], factor: &Factor) -> Vec<u8> {
        let grid = self.grid().expect("only integers are calibrated");
        let columns = factor.order.len();
        let height = rows.len() / columns;
        let mut values = vec![0; height * self.row_bytes(columns)];
        let mut scales = Vec::new();
        self.encode(rows, columns, &mut values, &mut scales);
        let by_column = transposed(rows, columns);
        let ordered = factor.order.iter().flat_map(|column| &by_column[column * height..][..height]);
        let mut strip = Strip {
            grid,
            factor,
            height,
            steps: transposed(&steps(&scales), scales.len() / 2 / height),
            remainders: ordered.copied().collect(),
            shifts: vec![0.0; rows.len()],
            integers: by_column,
        };
        strip.round(0..columns);
        let integers: Vec<_> = transposed(&strip.integers, height)
            .into_iter()
            .map(|integer| nearest_integer(integer) as i8)
            .collect();
        (grid.pack)(&integers, &mut values);
        values
    }

    /// Whether calibrating the row `source` can have given the row `found`, with the bytes of these `scales`.
    pub fn may_be_calibrated(&self, source: &[f32], found: &[f32], scales: &[u8]) -> bool {
        let mut gaps = source.to_vec();
        let Some(grid) = self.grid().filter(|_| self.round(&mut gaps, source.len()) == scales) else {
            return false;
        };
        gaps.iter_mut().zip(found).for_each(|(gap, found)| *gap -= found);
        let steps = steps(scales);
        gaps.chunks(source.len() / steps.len())
            .zip(steps)
            .all(|(gaps, step)| largest_magnitude(gaps) <= grid.reach * step)
    }
}

/// Some rows of a tensor, transposed so that each column's `height` values lie together.
struct Strip<'a> {
    grid: Grid,
    factor: &'a Factor,
    height: usize,
    /// For each block of columns.
    steps: Vec<f32>,
    /// In the factor's order: each weight, less its stored value once it has one.
    remainders: Vec<f32>,
    /// In the same order: what the columns rounded so far ask to be added to each weight.
    shifts: Vec<f32>,
    /// In the tensor's own order.
    integers: Vec<f32>,
}

impl Strip<'_> {
    /// Rounds these columns, whose shifts already count every later one.
    fn round(&mut self, columns: Range<usize>) {
        let height = self.height;
        let feedback = self.factor.feedback();
        if columns.len() <= LEAF {
            return columns.clone().rev().for_each(|column| self.round_one(column, columns.end));
        }
        let middle = columns.start + (columns.len() / 2).next_multiple_of(LEAF);
        self.round(middle..columns.end);
        matmul(
            feedback.block(columns.start..middle, middle..columns.end),
            Right::Plain(Matrix::new(&self.remainders[middle * height..columns.end * height], height)),
            MatrixMut::new(&mut self.shifts[columns.start * height..middle * height], height),
            Update::Add,
        );
        self.round(columns.start..middle);
    }

    /// The columns after it and before `end` are not in its shifts yet.
    fn round_one(&mut self, column: usize, end: usize) {
        let Grid { least, most, reach, .. } = self.grid;
        let height = self.height;
        let own = self.factor.order[column];
        let shifts = &mut self.shifts[column * height..][..height];
        let (weights, later) = self.remainders[column * height..end * height].split_at_mut(height);
        let steps = &self.steps[own / (self.integers.len() / self.steps.len()) * height..][..height];
        let integers = &mut self.integers[own * height..][..height];
        let feedback = self.factor.feedback().row(column);
        let within = |value: f32, low: f32, high: f32| value.max(low).min(high);
        vectorised!({
            for (remainders, share) in later.chunks_exact(height).zip(&feedback[column + 1..]) {
                shifts.iter_mut().zip(remainders).for_each(|(shift, remainder)| *shift += share * remainder);
            }
            for (((weight, shift), &step), integer) in
                weights.iter_mut().zip(&*shifts).zip(steps).zip(integers)
            {
                let in_steps = |value: f32| if step == 0.0 { 0.0 } else { value / step };
                let nearest = nearest_integer(within(in_steps(*weight), least, most)) as f32;
                let wanted = within(in_steps(*weight + shift), nearest - reach, nearest + reach);
                *integer = nearest_integer(within(wanted, least, most)) as f32;
                *weight -= *integer * step;
            }
        });
    }
}

fn steps(scales: &[u8]) -> Vec<f32> {
    let mut steps = vec![0.0; scales.len() / 2];
    Float::F16.decode(scales, &mut steps);
    steps
}

fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    let mut output = vec![0.0; values.len()];
    transpose(Matrix::new(values, columns), MatrixMut::new(&mut output, values.len() / columns));
    output
}
