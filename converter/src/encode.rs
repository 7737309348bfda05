//! Turning a few rows of a source tensor into the bytes that the bundle stores.

use std::cell::RefCell;
use std::ops::Range;

use d3pack_base::{Error, Result};
use d3pack_checkpoint::{Factors, SourceTensor};
use d3pack_kernels::quantise::largest_magnitude;
use d3pack_registry::format::{StoredTensor, Transform};
use half::f16;

/// Values decoded at a time: few enough to stay in the second-level cache from read to write.
const STEP_VALUES: usize = 32 << 10;

/// Some rows of one tensor.
pub struct Slice<'a> {
    pub name: &'a str,
    pub source: &'a SourceTensor,
    pub stored: &'a StoredTensor,
    pub rows: Range<usize>,
}

/// A slice's bytes and its rows' scales, if it has any.
#[derive(Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    pub scales: Vec<u8>,
}

pub fn row_length(stored: &StoredTensor) -> usize {
    stored.shape[1..].iter().product()
}

impl Slice<'_> {
    pub fn encode(&self, encoded: &mut Encoded) -> Result<()> {
        thread_local! {
            static BUFFERS: RefCell<(Vec<u8>, Vec<f32>)> = RefCell::default();
        }
        let columns = row_length(self.stored);
        let encoding = d3pack_quantise::of(self.stored.storage);
        let step = (STEP_VALUES / columns).max(1);
        let row_bytes = encoding.row_bytes(columns);
        encoded.bytes.resize(self.rows.len() * row_bytes, 0);
        encoded.scales.clear();
        let factors = self.factors()?;
        BUFFERS.with_borrow_mut(|(raw, values)| {
            for (index, bytes) in encoded.bytes.chunks_mut(step * row_bytes).enumerate() {
                let first = (self.rows.start + index * step) * columns;
                values.resize(bytes.len() / row_bytes * columns, 0.0);
                self.read(first, factors.as_ref(), raw, values)?;
                match self.stored.transform {
                    Transform::None => {}
                    Transform::OnePlus => values.iter_mut().for_each(|value| *value += 1.0),
                    // The system's `exp` differs between platforms in the last bit; this one does not.
                    Transform::NegativeExp => {
                        values.iter_mut().for_each(|value| *value = -libm::exp(f64::from(*value)) as f32)
                    }
                }
                encoding.encode(values, columns, bytes, &mut encoded.scales);
            }
            Ok(())
        })
    }

    /// The source's values, with any adapter merged in.
    pub fn values(&self) -> Result<Vec<f32>> {
        let columns = row_length(self.stored);
        let mut values = vec![0.0; self.rows.len() * columns];
        self.read(self.rows.start * columns, self.factors()?.as_ref(), &mut Vec::new(), &mut values)?;
        Ok(values)
    }

    /// Where it starts among its tensor's stored values.
    pub fn first_byte(&self) -> u64 {
        (self.rows.start * d3pack_quantise::of(self.stored.storage).row_bytes(row_length(self.stored))) as u64
    }

    fn factors(&self) -> Result<Option<Factors>> {
        self.source.update().map(|update| update.factors(self.rows.clone())).transpose()
    }

    fn read(
        &self,
        first: usize,
        factors: Option<&Factors>,
        raw: &mut Vec<u8>,
        values: &mut [f32],
    ) -> Result<()> {
        self.source.read_base(first, raw, values)?;
        factors.iter().for_each(|factors| factors.add_to(first / row_length(self.stored), values));
        self.check_range(first, values)
    }

    /// Refuses values that would be NaN or infinite in the graph.
    fn check_range(&self, first: usize, values: &[f32]) -> Result<()> {
        let own = d3pack_quantise::of(self.stored.storage).largest_value();
        let half = f16::MAX.to_f32();
        let (limit, range) = match self.stored.transform {
            Transform::NegativeExp => (88.0, "the range whose exponential is finite"),
            _ if own > half && !self.stored.is_in_text_graph() => (own, "fp32's range"),
            _ => (own.min(half), "fp16's range"),
        };
        if largest_magnitude(values) <= limit {
            return Ok(());
        }
        let (index, value) = (first..)
            .zip(values)
            .find(|(_, value)| value.is_nan() || value.abs() > limit)
            .unwrap_or((first, &f32::NAN));
        let what =
            if value.is_nan() { "NaN".into() } else { format!("{value:e}, beyond {range} (±{limit:e}),") };
        let columns = row_length(self.stored);
        let place = match columns {
            1 => format!("index {index}"),
            _ => format!("row {}, column {}", index / columns, index % columns),
        };
        let hint = match self.source.update() {
            Some(_) => "that is with the adapter merged, so check its `lora_alpha` and its training",
            None => "the checkpoint is damaged or its training diverged; download or export it again",
        };
        Err(Error::input(format!("the tensor `{}` has {what} at {place}", self.name)).with_hint(hint))
    }
}
