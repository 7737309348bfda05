//! Which failures are tried again, and after how long.
//!
//! The doubling is one line. The rest is what a back-off crate leaves to its caller: the Hub's own waits, a budget
//! that a resumed download renews, and sleep that can be interrupted.

use std::time::Duration;

use d3pack_base::{Error, Result, text};
use reqwest::header::HeaderMap;

use crate::Settings;
use crate::http::header;
use crate::wait::{Obstacle, Waiter};

/// The Hub's quotas renew every five minutes, so a longer wait is reported instead of slept through.
const LONGEST_WAIT: Duration = Duration::from_secs(330);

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
            waiter.announce(Obstacle::Server, &format!("{} because {reason}", text::duration(wait)));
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

/// The wait that a reply asks for: until a spent quota renews, else its `Retry-After`.
pub(crate) fn requested_wait(status: u16, headers: &HeaderMap) -> Option<Duration> {
    let until_renewal = |quota: &str| {
        let field =
            |name| quota.split(';').find_map(|field| field.trim().strip_prefix(name)?.parse::<u64>().ok());
        (field("r=")? == 0).then_some(field("t=")?.saturating_add(1))
    };
    let quotas = header(headers, "ratelimit").filter(|_| status == 429).unwrap_or_default();
    let seconds = quotas.split(',').filter_map(until_renewal).max();
    seconds.or_else(|| header(headers, "retry-after")?.parse().ok()).map(Duration::from_secs)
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

    #[test]
    fn a_spent_quota_outranks_retry_after() {
        let wait = |status, quota: &str, retry_after: &str| {
            let mut headers = HeaderMap::new();
            headers.insert("ratelimit", quota.parse().unwrap());
            headers.insert("retry-after", retry_after.parse().unwrap());
            requested_wait(status, &headers).map(|wait| wait.as_secs())
        };
        assert_eq!(wait(429, "\"api\";r=0;t=55", "7"), Some(56));
        assert_eq!(wait(429, "\"api\";r=3;t=55", "7"), Some(7));
        assert_eq!(wait(503, "\"api\";r=0;t=55", "7"), Some(7));
        assert_eq!(wait(429, "", "Wed, 21 Oct 2026 07:28:00 GMT"), None);
    }
}
