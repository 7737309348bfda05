//! Rows that nearly repeat, as a graph's padding does, and so can share one product.

use d3pack_kernels::{Matrix, Rounding, rows, vectorised};

use super::elementwise::for_pieces;

/// How far a row may lie from the one that stands in for it, over that one's length. It is about the error that fp16
/// itself leaves in a row after some layers.
const NEAR: f32 = 0.01;

pub struct Repeats {
    /// The rows that must be computed, one after another.
    pub distinct: Vec<f32>,
    /// For every row, the one among those that stands in for it.
    sources: Vec<usize>,
}

impl Repeats {
    /// The first `exact` rows stand for themselves, as does any row that is not finite.
    pub fn find(input: Matrix, exact: usize) -> Self {
        let width = input.columns();
        let mut distinct = Vec::new();
        let mut sources = Vec::new();
        let mut gaps = vec![0.0; width];
        let mut reach = 0.0;
        vectorised!(for index in 0..input.rows() {
            let row = input.row(index);
            let is_near = index > exact && {
                let last = &distinct[distinct.len() - width..];
                gaps.iter_mut().zip(row).zip(last).for_each(|((gap, own), last)| *gap = own - last);
                rows::sum_of_squares(&gaps) <= reach && reach < f32::INFINITY
            };
            if !is_near {
                distinct.extend_from_slice(row);
                reach = NEAR * NEAR * rows::sum_of_squares(row);
            }
            sources.push(distinct.len() / width - 1);
        });
        Self { distinct, sources }
    }

    /// Fills every row of `output`, given the `products` of the distinct ones.
    pub fn spread(&self, products: Matrix, output: &mut [f32]) {
        let width = products.columns();
        for_pieces(output, width, Rounding::None, |start, piece| {
            for (row, &source) in piece.chunks_exact_mut(width).zip(&self.sources[start / width..]) {
                row.copy_from_slice(products.row(source));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_drift_is_followed_and_exact_or_infinite_rows_are_never_replaced() {
        let values = [5.0, 5.0, 100.0, 100.6, 101.2, 101.8, f32::INFINITY, 101.8, f32::NAN, 0.0, 0.0];
        let repeats = Repeats::find(Matrix::new(&values, 1), 2);
        assert_eq!(repeats.sources, [0, 1, 2, 2, 3, 3, 4, 5, 6, 7, 7]);
        let mut spread = [0.0; 11];
        repeats.spread(Matrix::new(&repeats.distinct, 1), &mut spread);
        assert_eq!(spread[..8], [5.0, 5.0, 100.0, 100.0, 101.2, 101.2, f32::INFINITY, 101.8]);
    }
}
