//! Weights as files hold them: little-endian, at any alignment.

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::vectorised;

/// The 4-bit values that share a scale.
pub const NIBBLE_BLOCK: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    F32,
    F16,
    Bf16,
}

impl Float {
    /// The bytes of one value.
    pub fn width(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// Widens `bytes` into `values`, exactly.
    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        assert_eq!(bytes.len(), values.len() * self.width());
        match self {
            Self::F32 => vectorised!(each(bytes, values, f32::from_le_bytes)),
            Self::Bf16 => {
                vectorised!(each(bytes, values, |pair| f32::from_bits(
                    u32::from(u16::from_le_bytes(pair)) << 16
                )))
            }
            Self::F16 => match bytemuck::try_cast_slice::<u8, f16>(bytes) {
                Ok(halves) if cfg!(target_endian = "little") => halves.convert_to_f32_slice(values),
                _ => each(bytes, values, |pair| f16::from_le_bytes(pair).to_f32()),
            },
        }
    }
}

#[inline(always)]
fn each<const N: usize>(bytes: &[u8], values: &mut [f32], decode: impl Fn([u8; N]) -> f32) {
    for (value, bytes) in values.iter_mut().zip(bytes.as_chunks::<N>().0) {
        *value = decode(*bytes);
    }
}

/// A row-major weight matrix, `[outputs, inputs]`, left where it lies.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) encoding: Encoding<'a>,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Encoding<'a> {
    Float(Float),
    Int8 { scale_type: Float, scales: &'a [u8] },
    Int4 { scales: &'a [u8] },
}

impl<'a> Stored<'a> {
    pub fn floats(float: Float, bytes: &'a [u8], columns: usize) -> Self {
        assert!(columns > 0 && bytes.len().is_multiple_of(columns * float.width()));
        let rows = bytes.len() / (columns * float.width());
        Self { bytes, encoding: Encoding::Float(float), rows, columns }
    }

    /// Signed bytes with one scale per row.
    pub fn scaled(bytes: &'a [u8], scale_type: Float, scales: &'a [u8]) -> Self {
        let rows = scales.len() / scale_type.width();
        assert!(rows > 0 && bytes.len().is_multiple_of(rows));
        Self { bytes, encoding: Encoding::Int8 { scale_type, scales }, rows, columns: bytes.len() / rows }
    }

    /// Signed 4-bit values, the low half of each byte first, with an fp16 scale for each [`NIBBLE_BLOCK`].
    pub fn nibbles(bytes: &'a [u8], scales: &'a [u8], columns: usize) -> Self {
        assert!(columns > 0 && columns.is_multiple_of(NIBBLE_BLOCK));
        assert_eq!(bytes.len(), scales.len() * NIBBLE_BLOCK / 4);
        Self { bytes, encoding: Encoding::Int4 { scales }, rows: 2 * bytes.len() / columns, columns }
    }

    /// The number of outputs.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of inputs.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Whether they are int8.
    pub fn is_quantised(&self) -> bool {
        matches!(self.encoding, Encoding::Int8 { .. })
    }

    /// Decodes `values.len()` weights of `row`, from `first_column` on.
    pub fn read(&self, row: usize, first_column: usize, values: &mut [f32]) {
        assert!(first_column + values.len() <= self.columns);
        let start = row * self.columns + first_column;
        match self.encoding {
            Encoding::Float(float) => {
                float.decode(&self.bytes[start * float.width()..][..values.len() * float.width()], values);
            }
            Encoding::Int8 { .. } => {
                let bytes = &self.bytes[start..][..values.len()];
                let scale = self.scale(row);
                vectorised!(each(bytes, values, |[byte]| f32::from(byte as i8) * scale));
            }
            Encoding::Int4 { scales } => read_nibbles(self.bytes, scales, start, values),
        }
    }

    pub fn to_vec(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows * self.columns];
        values.chunks_mut(self.columns).enumerate().for_each(|(row, values)| self.read(row, 0, values));
        values
    }

    pub(crate) fn scale(&self, row: usize) -> f32 {
        let mut scale = [1.0];
        if let Encoding::Int8 { scale_type, scales } = self.encoding {
            scale_type.decode(&scales[row * scale_type.width()..][..scale_type.width()], &mut scale);
        }
        scale[0]
    }
}

/// Decodes values from number `start` on: whole blocks at speed, and any others one by one.
fn read_nibbles(bytes: &[u8], scales: &[u8], start: usize, values: &mut [f32]) {
    let signed = |byte: u8, index: usize| f32::from((byte << (4 - 4 * (index % 2))) as i8 >> 4);
    let whole =
        if start.is_multiple_of(NIBBLE_BLOCK) { values.len() / NIBBLE_BLOCK * NIBBLE_BLOCK } else { 0 };
    let (blocks, rest) = values.split_at_mut(whole);
    for (first, blocks) in
        (start / NIBBLE_BLOCK..).step_by(16).zip(blocks.as_chunks_mut::<NIBBLE_BLOCK>().0.chunks_mut(16))
    {
        let mut steps = [0.0; 16];
        Float::F16.decode(&scales[2 * first..][..2 * blocks.len()], &mut steps[..blocks.len()]);
        let words = bytes[first * NIBBLE_BLOCK / 2..].as_chunks::<4>().0;
        vectorised!(for (index, (eight, word)) in
            blocks.as_flattened_mut().as_chunks_mut::<8>().0.iter_mut().zip(words).enumerate()
        {
            let word = i32::from_le_bytes(*word);
            let step = steps[index / 2 % 16];
            *eight = std::array::from_fn(|lane| (word << (28 - 4 * lane) >> 28) as f32 * step);
        });
    }
    for (index, value) in (start + whole..).zip(rest) {
        let scale = f16::from_le_bytes(scales.as_chunks().0[index / NIBBLE_BLOCK]);
        *value = signed(bytes[index / 2], index) * scale.to_f32();
    }
}
