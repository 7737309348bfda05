//! Stopping work from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use d3pack_base::{Error, Fault, Result};

/// A switch that stops a request, given to it by [`crate::Request::with_cancellation`]. Clones share the switch.
///
/// Work stops after the picture, the layer or the graph call that it is in, and fails with [`Fault::Cancelled`].
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// Stops whatever has this switch, now or later. It cannot be undone.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails once [`Self::cancel`] has been called.
    pub fn check(&self) -> Result<()> {
        match self.is_cancelled() {
            true => Err(Error::environment("the work was cancelled").because(Fault::Cancelled)),
            false => Ok(()),
        }
    }
}
