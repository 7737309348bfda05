//! Tensors that share buffers, and the reuse of buffers whose tensors have died.

use std::collections::VecDeque;
use std::ops::{Deref, Range};
use std::sync::Arc;

use d3pack_base::{Error, Result, text};

/// Dense row-major values. Reshapes and leading-axis splits share their source's buffer.
#[derive(Clone)]
pub struct Tensor {
    buffer: Arc<Vec<f32>>,
    range: Range<usize>,
}

impl Tensor {
    pub fn new(values: Vec<f32>) -> Self {
        Self { range: 0..values.len(), buffer: Arc::new(values) }
    }

    pub fn part(&self, range: Range<usize>) -> Self {
        let start = self.range.start;
        Self { buffer: self.buffer.clone(), range: start + range.start..start + range.end }
    }

    /// The buffer, if this tensor fills it and nothing else refers to it.
    pub fn into_buffer(self) -> Result<Vec<f32>, Self> {
        if self.range.len() < self.buffer.len() {
            return Err(self);
        }
        Arc::try_unwrap(self.buffer).map_err(|buffer| Self { buffer, range: self.range })
    }
}

impl Deref for Tensor {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.buffer[self.range.clone()]
    }
}

/// A file decides the length, so running out of memory is an error and not an abort.
pub fn zeros(length: usize) -> Result<Vec<f32>> {
    bytemuck::try_zeroed_vec(length).map_err(|()| {
        let size = text::size((length * size_of::<f32>()) as u64);
        Error::environment(format!("there is no memory for a tensor of {size}"))
            .with_hint("use smaller buckets or `--backend native`, or a machine with more memory")
    })
}

/// Dead buffers, oldest first. Fresh pages from the system cost more than most operations do.
#[derive(Default)]
pub struct Pool {
    buffers: VecDeque<Vec<f32>>,
    values: usize,
}

impl Pool {
    const MOST_VALUES: usize = 160 << 20;
    const MOST_BUFFERS: usize = 256;

    /// A buffer with stale content.
    pub fn take(&mut self, length: usize) -> Result<Vec<f32>> {
        let found = self.buffers.iter().rposition(|buffer| buffer.len() == length);
        let reused = found.and_then(|index| self.buffers.remove(index)).inspect(|_| self.values -= length);
        reused.map_or_else(|| zeros(length), Ok)
    }

    pub fn release(&mut self, tensor: Tensor) {
        let Some(buffer) = Arc::into_inner(tensor.buffer) else { return };
        self.values += buffer.len();
        self.buffers.push_back(buffer);
        while self.values > Self::MOST_VALUES || self.buffers.len() > Self::MOST_BUFFERS {
            self.values -= self.buffers.pop_front().map_or(0, |oldest| oldest.len());
        }
    }
}
