//! Signed 4-bit values, two to a byte, with an fp16 scale for each block of 16 in a row.

use d3pack_kernels::quantise::nearest_integer;
use d3pack_kernels::{NIBBLE_BLOCK, Stored};
use d3pack_mil::DataType;
use half::f16;

use crate::encoding::{Encoding, Grid, Part};
use crate::float::{HALF_EPSILON, HALF_SUBNORMAL};

const GRID: Grid = Grid { least: -8.0, most: 7.0, reach: 3.0, pack };

pub struct Int4;

impl Encoding for Int4 {
    fn data_type(&self) -> DataType {
        DataType::I4
    }

    fn parts(&self, shape: &[usize]) -> Vec<Part> {
        let blocks = shape[1..].iter().product::<usize>() / NIBBLE_BLOCK;
        vec![
            Part { parameter: "data", data_type: DataType::I4, shape: shape.into() },
            Part { parameter: "scale", data_type: DataType::F16, shape: vec![shape[0], blocks] },
        ]
    }

    fn grid(&self) -> Option<Grid> {
        Some(GRID)
    }

    fn column_multiple(&self) -> usize {
        NIBBLE_BLOCK
    }

    /// Above this, eight steps of a seventh overflow fp16.
    fn largest_value(&self) -> f32 {
        57_000.0
    }

    fn encode(&self, rows: &[f32], _: usize, values: &mut [u8], scales: &mut Vec<u8>) {
        for (block, bytes) in
            rows.as_chunks::<NIBBLE_BLOCK>().0.iter().zip(values.chunks_exact_mut(NIBBLE_BLOCK / 2))
        {
            let (least, most) = block.iter().fold((0.0, 0.0), |(least, most), &value| {
                (if value < least { value } else { least }, if value > most { value } else { most })
            });
            // The finest step that holds both ends. It is never negative, which no device is known to have run.
            let scale = f16::from_f32(f32::max(most / GRID.most, least / GRID.least).abs());
            let step = scale.to_f32();
            let steps = |value: f32| if step == 0.0 { 0.0 } else { value / step };
            pack(&block.map(|value| nearest_integer(steps(value).clamp(GRID.least, GRID.most)) as i8), bytes);
            scales.extend(scale.to_le_bytes());
        }
    }

    fn matrix<'a>(&self, values: &'a [u8], scales: &'a [u8], columns: usize) -> Stored<'a> {
        Stored::nibbles(values, scales, columns)
    }

    /// Half a step, and what rounding the scale to fp16 does to the last one.
    fn error_bound(&self, largest: f32) -> f32 {
        largest * (0.5 / GRID.most + 2.0 * HALF_EPSILON) + 8.0 * HALF_SUBNORMAL
    }
}

#[inline(always)]
fn pack(integers: &[i8], bytes: &mut [u8]) {
    for (byte, &[first, second]) in bytes.iter_mut().zip(integers.as_chunks().0) {
        *byte = first as u8 & 15 | (second as u8) << 4;
    }
}
