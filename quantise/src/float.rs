//! Plain floats.

use d3pack_kernels::{Float, Stored};
use d3pack_mil::DataType;
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::encoding::Encoding;

/// The relative error of rounding to fp16, and the absolute one among its subnormals.
pub const HALF_EPSILON: f32 = 1.0 / 2048.0;
pub const HALF_SUBNORMAL: f32 = 1.0 / 33_554_432.0;

// Floats are written as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"));

pub struct Fp16;

impl Encoding for Fp16 {
    fn data_type(&self) -> DataType {
        DataType::F16
    }

    fn largest_value(&self) -> f32 {
        f16::MAX.to_f32()
    }

    fn encode(&self, rows: &[f32], _: usize, values: &mut [u8], _: &mut Vec<u8>) {
        // `values` may lie at any alignment.
        const STEP: usize = 2048;
        let mut halves = [f16::ZERO; STEP];
        for (floats, bytes) in rows.chunks(STEP).zip(values.chunks_mut(2 * STEP)) {
            halves[..floats.len()].convert_from_f32_slice(floats);
            bytes.copy_from_slice(bytemuck::cast_slice(&halves[..floats.len()]));
        }
    }

    fn matrix<'a>(&self, values: &'a [u8], _: &'a [u8], columns: usize) -> Stored<'a> {
        Stored::floats(Float::F16, values, columns)
    }

    fn error_bound(&self, largest: f32) -> f32 {
        largest * HALF_EPSILON + HALF_SUBNORMAL
    }
}

pub struct Fp32;

impl Encoding for Fp32 {
    fn data_type(&self) -> DataType {
        DataType::F32
    }

    fn largest_value(&self) -> f32 {
        f32::MAX
    }

    fn encode(&self, rows: &[f32], _: usize, values: &mut [u8], _: &mut Vec<u8>) {
        values.copy_from_slice(bytemuck::cast_slice(rows));
    }

    fn matrix<'a>(&self, values: &'a [u8], _: &'a [u8], columns: usize) -> Stored<'a> {
        Stored::floats(Float::F32, values, columns)
    }

    /// Exact, except that `1 + w` and `-exp(w)` are undone to compare them.
    fn error_bound(&self, largest: f32) -> f32 {
        largest.max(1.0) * 4.0 * f32::EPSILON
    }
}
