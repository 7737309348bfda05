//! The tile kernels in plain Rust.

use super::{Scales, Step, Tile, Update, WIDTH};

pub fn float_tile<const ROWS: usize>(left: [&[f32]; ROWS], panel: &[Step], tile: Tile<ROWS>, update: Update) {
    for (left, output) in left.into_iter().zip(tile) {
        let mut sums = [0.0; WIDTH];
        for (value, step) in left.iter().zip(panel) {
            sums.iter_mut().zip(step.0).for_each(|(sum, right)| *sum = fused(*value, right, *sum));
        }
        store(sums, output, update);
    }
}

/// `a * b + c` with one rounding, as every other kernel has it. On x86, `mul_add` would be a call for each value.
#[inline(always)]
pub fn fused(a: f32, b: f32, c: f32) -> f32 {
    if !cfg!(target_arch = "x86_64") {
        return a.mul_add(b, c);
    }
    // The product is exact in f64. A sum that is cut short, with its last bit set if any was lost, narrows rightly.
    let product = f64::from(a) * f64::from(b);
    let c = f64::from(c);
    let sum = product + c;
    let share = sum - product;
    let lost = (product - (sum - share)) + (c - share);
    let is_inexact = lost.abs() > 0.0;
    let is_too_large = lost * sum < 0.0;
    f64::from_bits((sum.to_bits() - u64::from(is_too_large)) | u64::from(is_inexact)) as f32
}

pub fn integer_tile<const ROWS: usize>(
    left: [&[[i16; 2]]; ROWS],
    panel: &[Step],
    scales: Scales<ROWS>,
    tile: Tile<ROWS>,
    update: Update,
) {
    for ((left, output), scale) in left.into_iter().zip(tile).zip(scales.rows) {
        let mut sums = [0i32; WIDTH];
        for (&[a, b], step) in left.iter().zip(panel) {
            for (sum, [c, d]) in sums.iter_mut().zip(bytemuck::cast::<_, [[i16; 2]; WIDTH]>(step.0)) {
                // Columns past the matrix's edge hold stale values, which may overflow.
                *sum =
                    sum.wrapping_add(i32::from(a) * i32::from(c)).wrapping_add(i32::from(b) * i32::from(d));
            }
        }
        store(scaled(sums, scale, scales.columns), output, update);
    }
}

#[inline(always)]
pub fn scaled(sums: [i32; WIDTH], row_scale: f32, column_scales: &[f32; WIDTH]) -> [f32; WIDTH] {
    let mut values = [0.0; WIDTH];
    for column in 0..WIDTH {
        values[column] = sums[column] as f32 * (row_scale * column_scales[column]);
    }
    values
}

#[inline(always)]
pub fn store(sums: [f32; WIDTH], output: &mut [f32; WIDTH], update: Update) {
    match update {
        Update::Overwrite => *output = sums,
        Update::Add => output.iter_mut().zip(sums).for_each(|(output, sum)| *output += sum),
    }
}
