//! Weights as files hold them: little-endian, at any alignment.

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::vectorised;

/// A floating-point storage type.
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
}

impl<'a> Stored<'a> {
    /// Floats in rows of `columns`.
    pub fn floats(float: Float, bytes: &'a [u8], columns: usize) -> Self {
        assert!(columns > 0 && bytes.len().is_multiple_of(columns * float.width()));
        Self {
            bytes,
            encoding: Encoding::Float(float),
            rows: bytes.len() / (columns * float.width()),
            columns,
        }
    }

    /// Signed bytes with one scale per row.
    pub fn scaled(bytes: &'a [u8], scale_type: Float, scales: &'a [u8]) -> Self {
        let rows = scales.len() / scale_type.width();
        assert!(rows > 0 && bytes.len().is_multiple_of(rows));
        Self { bytes, encoding: Encoding::Int8 { scale_type, scales }, rows, columns: bytes.len() / rows }
    }

    /// The number of outputs.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of inputs.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Whether [`crate::matmul_int16`] can take these weights.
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
                let (bytes, scale) = (&self.bytes[start..][..values.len()], self.scale(row));
                vectorised!(each(bytes, values, |[byte]| f32::from(byte as i8) * scale));
            }
        }
    }

    /// Decodes everything.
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
