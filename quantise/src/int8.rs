//! Signed bytes, with an fp16 scale for each row.

use d3pack_kernels::quantise::{largest_magnitude, nearest_integer};
use d3pack_kernels::{Float, Stored, vectorised};
use d3pack_mil::DataType;
use half::f16;

use crate::encoding::{Encoding, Grid, Part};
use crate::float::{HALF_EPSILON, HALF_SUBNORMAL};

pub struct Int8;

impl Encoding for Int8 {
    fn data_type(&self) -> DataType {
        DataType::I8
    }

    fn parts(&self, shape: &[usize]) -> Vec<Part> {
        vec![
            Part { parameter: "data", data_type: DataType::I8, shape: shape.into() },
            Part { parameter: "scale", data_type: DataType::F16, shape: vec![shape[0], 1] },
        ]
    }

    fn grid(&self) -> Option<Grid> {
        let pack = |integers: &[i8], bytes: &mut [u8]| bytes.copy_from_slice(bytemuck::cast_slice(integers));
        Some(Grid { least: -127.0, most: 127.0, reach: 7.0, pack })
    }

    /// Above this, 127 times the rounded scale overflows fp16.
    fn largest_value(&self) -> f32 {
        65_472.0
    }

    fn encode(&self, rows: &[f32], columns: usize, values: &mut [u8], scales: &mut Vec<u8>) {
        for (row, bytes) in rows.chunks_exact(columns).zip(values.chunks_exact_mut(columns)) {
            scales.extend(int8_row(row, bytes).to_le_bytes());
        }
    }

    fn matrix<'a>(&self, values: &'a [u8], scales: &'a [u8], _: usize) -> Stored<'a> {
        Stored::scaled(values, Float::F16, scales)
    }

    /// Half a step, and what rounding the scale to fp16 does to the 127th step.
    fn error_bound(&self, largest: f32) -> f32 {
        largest * (0.5 / 127.0 + 2.0 * HALF_EPSILON) + 128.0 * HALF_SUBNORMAL
    }
}

/// Quantises one output channel symmetrically, as coremltools does for an fp16 model, and returns its scale.
pub fn int8_row(row: &[f32], quantised: &mut [u8]) -> f16 {
    let scale = f16::from_f32(f16::from_f32(largest_magnitude(row)).to_f32() / 127.0);
    let divisor = scale.to_f32();
    vectorised!(for (byte, &value) in quantised.iter_mut().zip(row) {
        // A row of zeros has the scale zero, and 0/0 must not reach the rounding.
        let steps = if value == 0.0 { 0.0 } else { value / divisor };
        *byte = nearest_integer(steps.clamp(-127.0, 127.0)) as u8;
    });
    scale
}
