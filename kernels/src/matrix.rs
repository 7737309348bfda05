//! Row-major views with a row stride.

use std::ops::Range;

/// A borrowed row-major matrix whose rows may lie further apart than their width.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) stride: usize,
}

impl<'a> Matrix<'a> {
    /// All of `values` as rows of `columns`.
    pub fn new(values: &'a [f32], columns: usize) -> Self {
        Self { values, rows: dense_rows(values.len(), columns), columns, stride: columns }
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let span = span(&rows, &columns, [self.rows, self.columns], self.stride);
        Self { values: &self.values[span], rows: rows.len(), columns: columns.len(), stride: self.stride }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &'a [f32] {
        &self.values[index * self.stride..][..self.columns]
    }
}

/// The writable form of [`Matrix`].
#[derive(Debug)]
pub struct MatrixMut<'a> {
    pub(crate) values: &'a mut [f32],
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) stride: usize,
}

impl<'a> MatrixMut<'a> {
    /// All of `values` as rows of `columns`.
    pub fn new(values: &'a mut [f32], columns: usize) -> Self {
        Self { rows: dense_rows(values.len(), columns), values, columns, stride: columns }
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let span = span(&rows, &columns, [self.rows, self.columns], self.stride);
        Self { values: &mut self.values[span], rows: rows.len(), columns: columns.len(), stride: self.stride }
    }
}

fn dense_rows(length: usize, columns: usize) -> usize {
    assert!(
        length > 0 && columns > 0 && length.is_multiple_of(columns),
        "{length} values in rows of {columns}"
    );
    length / columns
}

fn span(rows: &Range<usize>, columns: &Range<usize>, size: [usize; 2], stride: usize) -> Range<usize> {
    assert!(!rows.is_empty() && !columns.is_empty() && rows.end <= size[0] && columns.end <= size[1]);
    rows.start * stride + columns.start..(rows.end - 1) * stride + columns.end
}
