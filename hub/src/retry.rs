//! Which failures are tried again, and after how long.
//!
//! The doubling is one line. The rest is what a back-off crate leaves to its caller: the Hub's own waits, a budget
//! that a resumed download renews, and sleep that can be interrupted.

use std::time::Duration;

use d3pack_base::{Error, Result, text};

use crate::settings::Settings;
use crate::wait::Waiter;

/// The Hub's quotas renew every five minutes, so a longer wait is reported instead of slept through.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(330);

/// The outcome of one try.
pub(crate) type Attempt<T> = std::result::Result<T, Failure>;

#[derive(derive_more::From)]
pub(crate) enum Failure {
    /// Another try would end the same way.
    #[from]
    Final(Error),
    /// Another try may work, after the wait that the server asked for, if any.
    Passing(Error, Option<Duration>),
}

/// The retries left for one request.
#[derive(Clone, Copy)]
pub(crate) struct Retries {
    allowed: u32,
    used: u32,
    first_wait: Duration,
}

impl Retries {
    pub fn new(settings: &Settings) -> Self {
        Self { allowed: settings.retries, used: 0, first_wait: settings.retry_wait }
    }

    pub fn at_most_one(self) -> Self {
        Self { allowed: self.allowed.min(1), ..self }
    }

    pub fn run<T>(mut self, waiter: &Waiter, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(failure) => self.wait_after(failure, waiter)?,
            }
        }
    }

    /// Sleeps until the next try, or returns the error if there is to be none.
    pub fn wait_after(&mut self, failure: Failure, waiter: &Waiter) -> Result<()> {
        let reason = match &failure {
            Failure::Passing(error, Some(asked)) if !asked.is_zero() => Some(error.to_string()),
            _ => None,
        };
        let wait = self.next_wait(failure)?;
        if let Some(reason) = reason {
            waiter.announce_server(wait, &reason);
        }
        waiter.sleep(wait)
    }

    fn next_wait(&mut self, failure: Failure) -> Result<Duration> {
        match failure {
            Failure::Final(error) => Err(error),
            Failure::Passing(error, Some(wait)) if wait > LONGEST_WAIT => Err(error.with_hint(format!(
                "the server asks for a wait of {}; try again then",
                text::duration(wait)
            ))),
            Failure::Passing(error, _) if self.used == self.allowed => {
                Err(error
                    .at(format_args!("gave up after {}", text::count(self.used as usize + 1, "attempt"))))
            }
            Failure::Passing(_, asked) => {
                let backoff = self.first_wait.saturating_mul(1 << self.used.min(3));
                self.used += 1;
                Ok(asked.map_or(backoff, |asked| asked.max(backoff)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_eight_seconds_unless_the_server_asks_for_more() {
        let waits = |asked| {
            let mut retries = Retries::new(&Settings::new("", ""));
            let mut next = || retries.next_wait(Failure::Passing(Error::environment("down"), asked)).ok();
            std::iter::from_fn(&mut next).map(|wait| wait.as_secs()).collect::<Vec<_>>()
        };
        assert_eq!(waits(None), [1, 2, 4, 8, 8]);
        assert_eq!(waits(Some(Duration::from_secs(301))), [301; 5]);
    }
}
