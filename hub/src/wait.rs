//! Waiting that says why, and that the caller can stop.

use std::cell::Cell;
use std::thread;
use std::time::Duration;

use d3pack_base::{Progress, Result, Silent, text};

/// How often a wait asks whether to go on.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// The waits of one call.
pub(crate) struct Waiter<'a> {
    pub progress: &'a dyn Progress,
    announced: Cell<[bool; 2]>,
}

#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    Server,
    Lock,
}

impl<'a> Waiter<'a> {
    pub fn new(progress: &'a dyn Progress) -> Self {
        Self { progress, announced: Cell::default() }
    }

    pub fn silent() -> Self {
        Self::new(&Silent)
    }

    /// Leaves a line, the first time that `obstacle` is met.
    pub fn announce(&self, obstacle: Obstacle, detail: &str) {
        let mut announced = self.announced.get();
        if !std::mem::replace(&mut announced[obstacle as usize], true) {
            self.announced.set(announced);
            self.progress.status("Waiting", detail);
        }
    }

    pub fn announce_server(&self, wait: Duration, reason: &str) {
        if !wait.is_zero() {
            self.announce(Obstacle::Server, &format!("{} because {reason}", text::duration(wait)));
        }
    }

    pub fn sleep(&self, mut left: Duration) -> Result<()> {
        loop {
            self.progress.keep_going()?;
            if left.is_zero() {
                return Ok(());
            }
            thread::sleep(left.min(TICK));
            left = left.saturating_sub(TICK);
        }
    }
}
