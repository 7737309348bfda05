//! The progress of one file.

use std::cell::Cell;

use d3pack_base::{Progress, Result};

use crate::wait::Waiter;

/// Reports the furthest offset reached, so that going over bytes again does not count them twice.
pub(crate) struct Meter<'a> {
    pub waiter: Waiter<'a>,
    length: u64,
    furthest: Cell<u64>,
}

impl<'a> Meter<'a> {
    pub fn new(progress: &'a dyn Progress, length: u64) -> Self {
        Self { waiter: Waiter::new(progress), length, furthest: Cell::new(0) }
    }

    pub fn furthest(&self) -> u64 {
        self.furthest.get()
    }

    /// Fails if the caller wants the work to stop.
    pub fn reach(&self, offset: u64) -> Result<()> {
        let offset = offset.min(self.length);
        if offset > self.furthest.get() {
            self.waiter.progress.advance(offset - self.furthest.replace(offset));
        }
        self.waiter.progress.keep_going()
    }
}
