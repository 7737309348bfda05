//! Moves f32 values into and out of Core ML's arrays, whose rows may be padded or in another order.

use half::f16;

use crate::engine::Feed;

/// Core ML's own words for a failure.
pub type Complaint = String;

/// The types that an input or an output can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Element {
    F16,
    F32,
    F64,
    I32,
}

/// A feed, and the type that the model declares for it.
pub struct Input {
    /// Its name, shape and values.
    pub feed: Feed,
    pub(super) element: Element,
}

/// Where an array's elements lie in its bytes.
pub(super) struct Layout<'a> {
    pub element: Element,
    pub shape: &'a [usize],
    /// In elements.
    pub strides: &'a [usize],
}

impl Input {
    /// Fills an array that has the feed's shape and these strides.
    pub(super) fn write(&self, strides: &[usize], bytes: &mut [u8]) -> Result<(), Complaint> {
        let layout = Layout { element: self.element, shape: &self.feed.shape, strides };
        let values = &self.feed.values;
        match self.element {
            Element::F16 => layout.scatter(values, bytes, |value| f16::from_f32(value).to_ne_bytes()),
            Element::F32 => layout.scatter(values, bytes, f32::to_ne_bytes),
            Element::F64 => layout.scatter(values, bytes, |value| f64::from(value).to_ne_bytes()),
            Element::I32 => layout.scatter(values, bytes, |value| (value as i32).to_ne_bytes()),
        }
    }
}

impl Layout<'_> {
    /// The values, dense and row-major.
    pub fn read(&self, bytes: &[u8]) -> Result<Vec<f32>, Complaint> {
        match self.element {
            Element::F16 => self.gather(bytes, |bytes| f16::from_ne_bytes(bytes).to_f32()),
            Element::F32 => self.gather(bytes, f32::from_ne_bytes),
            Element::F64 => self.gather(bytes, |bytes| f64::from_ne_bytes(bytes) as f32),
            Element::I32 => self.gather(bytes, |bytes| i32::from_ne_bytes(bytes) as f32),
        }
    }

    fn scatter<const WIDTH: usize>(
        &self,
        values: &[f32],
        bytes: &mut [u8],
        encode: impl Fn(f32) -> [u8; WIDTH],
    ) -> Result<(), Complaint> {
        let slots = bytes.as_chunks_mut().0;
        let Rows { starts, length, step } = self.rows(slots.len())?;
        for (start, row) in starts.into_iter().zip(values.chunks_exact(length)) {
            row.iter().enumerate().for_each(|(column, &value)| slots[start + column * step] = encode(value));
        }
        Ok(())
    }

    fn gather<const WIDTH: usize>(
        &self,
        bytes: &[u8],
        decode: impl Fn([u8; WIDTH]) -> f32,
    ) -> Result<Vec<f32>, Complaint> {
        let slots = bytes.as_chunks().0;
        let Rows { starts, length, step } = self.rows(slots.len())?;
        let offsets =
            starts.into_iter().flat_map(|start| (0..length).map(move |column| start + column * step));
        Ok(offsets.map(|offset| decode(slots[offset])).collect())
    }

    /// Refuses a layout that reaches past `slots` elements, or that repeats one element along an axis.
    fn rows(&self, slots: usize) -> Result<Rows, Complaint> {
        let Self { shape, strides, .. } = self;
        let mut axes = shape.iter().copied().zip(strides.iter().copied());
        let last = axes.clone().try_fold(0usize, |last, (size, stride)| {
            last.checked_add(size.checked_sub(1)?.checked_mul(stride)?)
        });
        if shape.len() != strides.len() || last.is_none_or(|last| last >= slots) {
            return Err(format!(
                "an array of shape {shape:?} and strides {strides:?} has room for {slots} values"
            ));
        }
        if axes.clone().any(|(size, stride)| size > 1 && stride == 0) {
            return Err(format!(
                "an array of shape {shape:?} has the strides {strides:?}, which include zero"
            ));
        }
        let (length, step) = axes.next_back().unwrap_or((1, 1));
        let starts = axes.fold(vec![0], |starts, (size, stride)| {
            starts.into_iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect()
        });
        Ok(Rows { starts, length, step })
    }
}

/// An array as rows along its last axis, in elements.
struct Rows {
    starts: Vec<usize>,
    length: usize,
    step: usize,
}
