//! A checkpoint's tensor, and the update that an adapter adds to it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use d3pack_base::{Error, Result};
use d3pack_kernels::Float;
use d3pack_kernels::quantise::largest_magnitude;
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;

use crate::Factors;
use crate::shard::Shard;

/// A tensor of the checkpoint, known to lie inside its file.
#[derive(Clone, Debug)]
pub struct SourceTensor {
    pub float: Float,
    pub shape: Vec<usize>,
    /// Of the first element in the file.
    pub offset: u64,
    /// What the file's values are multiplied by. It is 1 but for an unmerged adapter's factors.
    pub gain: f32,
    shard: Arc<Shard>,
    pub(crate) update: Option<Arc<LowRank>>,
}

/// The update `scale · B A`, or for a table of embeddings its transpose.
#[derive(Clone, Debug)]
pub struct LowRank {
    pub a: SourceTensor,
    pub b: SourceTensor,
    pub scale: f32,
    pub(crate) is_transposed: bool,
}

impl SourceTensor {
    pub(crate) fn new(shard: &Arc<Shard>, name: &str, info: &TensorInfo) -> Result<Self> {
        let float = match info.dtype {
            Dtype::BF16 => Float::Bf16,
            Dtype::F16 => Float::F16,
            Dtype::F32 => Float::F32,
            other => {
                let message = format!("the tensor `{name}` is {other}, but d3pack reads BF16, F16 and F32");
                return Err(Error::input(message)
                    .with_hint("if the checkpoint is already quantised, convert its original"));
            }
        };
        Ok(Self {
            float,
            shape: info.shape.clone(),
            offset: shard.data_start + info.data_offsets.0 as u64,
            gain: 1.0,
            shard: shard.clone(),
            update: None,
        })
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// What an adapter adds to the values in the file.
    pub fn update(&self) -> Option<&LowRank> {
        self.update.as_deref()
    }

    /// Decodes whole rows from element `first` on, with any update added. `bytes` is a buffer to reuse.
    pub fn read(&self, first: usize, bytes: &mut Vec<u8>, values: &mut [f32]) -> Result<()> {
        self.read_base(first, bytes, values)?;
        if let Some(update) = &self.update {
            let columns = self.elements() / self.shape[0];
            assert!(first.is_multiple_of(columns) && values.len().is_multiple_of(columns));
            let row = first / columns;
            update.factors(row..row + values.len() / columns)?.add_to(row, values);
        }
        Ok(())
    }

    /// The same for any elements, with no update.
    pub fn read_base(&self, first: usize, bytes: &mut Vec<u8>, values: &mut [f32]) -> Result<()> {
        let width = self.float.width();
        bytes.resize(values.len() * width, 0);
        self.shard.file.read_at(bytes, self.offset + (first * width) as u64)?;
        self.float.decode(bytes, values);
        if self.gain != 1.0 {
            values.iter_mut().for_each(|value| *value *= self.gain);
        }
        Ok(())
    }

    /// The largest magnitude in the file, or NaN if it has one.
    pub fn largest(&self) -> Result<f32> {
        const STEP: usize = 64 << 10;
        let mut raw = Vec::new();
        let mut values = Vec::new();
        let mut largest = 0.0;
        for first in (0..self.elements()).step_by(STEP) {
            values.resize(STEP.min(self.elements() - first), 0.0);
            self.read_base(first, &mut raw, &mut values)?;
            largest = largest_magnitude(&[largest, largest_magnitude(&values)]);
        }
        Ok(largest)
    }

    pub fn path(&self) -> &Path {
        &self.shard.path
    }
}

impl LowRank {
    /// A and B as matrices whose product is the update, scale included. A trained B is often too small for fp16's
    /// normal range, so a power of two moves from A to it until they are about equally large.
    pub(crate) fn balanced(&self) -> Result<[SourceTensor; 2]> {
        let exponent = |value: f32| (value.abs().to_bits() >> 23) as i32;
        let [a, b] = [self.a.largest()?, self.b.largest()? * self.scale];
        let moved = if a == 0.0 || b == 0.0 { 0 } else { ((exponent(a) - exponent(b)) / 2).clamp(-30, 30) };
        let power = |exponent: i32| f32::from_bits(((127 + exponent) as u32) << 23);
        let matrix = |factor: &SourceTensor, gain| SourceTensor {
            shape: vec![factor.shape[0], factor.elements() / factor.shape[0]],
            gain,
            ..factor.clone()
        };
        Ok([matrix(&self.a, power(-moved)), matrix(&self.b, self.scale * power(moved))])
    }

    pub fn factors(&self, rows: Range<usize>) -> Result<Factors> {
        let rank = self.a.shape[0];
        let read = |tensor: &SourceTensor, first: usize, length: usize| {
            let mut values = vec![0.0; length];
            tensor.read_base(first, &mut Vec::new(), &mut values).map(|()| values)
        };
        let (left, right) = if self.is_transposed {
            let part = |k| read(&self.a, k * self.a.shape[1] + rows.start, rows.len());
            let left = (0..rank).map(part).collect::<Result<Vec<_>>>()?.concat();
            (transposed(&left, rows.len()), transposed(&read(&self.b, 0, self.b.elements())?, rank))
        } else {
            (read(&self.b, rows.start * rank, rows.len() * rank)?, read(&self.a, 0, self.a.elements())?)
        };
        Ok(Factors { first_row: rows.start, rank, left, right, scale: self.scale })
    }
}

fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| values[column..].iter().step_by(columns).copied()).collect()
}
