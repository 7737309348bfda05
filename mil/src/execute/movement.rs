//! Operations that only move elements.

use d3pack_kernels::{Matrix, MatrixMut, Rounding};
use rayon::prelude::*;

use super::elementwise::{for_pieces, gather};
use super::storage::Tensor;
use super::view::{View, dense_strides};

pub fn copy(view: &View, source: &[f32], output: &mut [f32]) {
    for_pieces(output, 1, Rounding::None, |start, piece| gather(view, source, start, piece));
}

pub fn transpose(source: &[f32], shape: &[usize], order: &[usize], output: &mut [f32]) {
    const BAND: usize = 64;
    let strides = dense_strides(shape);
    let view = View::new(order.iter().map(|&axis| (shape[axis], strides[axis])));
    // When the last two axes trade places, whole tiles can be transposed in registers.
    let [.., (rows, 1), (columns, stride)] = view.axes[..] else { return copy(&view, source, output) };
    output.par_chunks_mut(rows * columns).enumerate().for_each(|(plane, output)| {
        let offset = view.offset(plane * rows * columns);
        let skipped = offset / stride;
        let first = offset % stride;
        output.par_chunks_mut(BAND * columns).enumerate().for_each(|(band, output)| {
            let start = first + band * BAND;
            let block = Matrix::new(source, stride)
                .block(skipped..skipped + columns, start..start + output.len() / columns);
            d3pack_kernels::transpose(block, MatrixMut::new(output, columns));
        });
    });
}

pub fn tile(source: &[f32], shape: &[usize], repeats: &[usize], output: &mut [f32]) {
    let axes = shape.iter().zip(dense_strides(shape)).zip(repeats);
    copy(&View::new(axes.flat_map(|((&size, stride), &count)| [(count, 0), (size, stride)])), source, output);
}

/// Joins `parts`, each of which has `outer` rows, side by side.
pub fn concat(parts: &[Tensor], outer: usize, output: &mut [f32]) {
    let width = output.len() / outer;
    for_pieces(output, width, Rounding::None, |start, piece| {
        for (row, mut output) in (start / width..).zip(piece.chunks_exact_mut(width)) {
            for part in parts {
                let (target, rest) = output.split_at_mut(part.len() / outer);
                target.copy_from_slice(&part[row * target.len()..][..target.len()]);
                output = rest;
            }
        }
    });
}
