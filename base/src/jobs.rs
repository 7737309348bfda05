//! Running long jobs side by side, and stopping them all when one fails.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::{Error, Progress, Result};

/// One piece of work, which reports to the bar that all share.
pub type Job<'a> = Box<dyn FnOnce(&dyn Progress) -> Result<()> + Send + 'a>;

/// Starts the jobs in order, `at_once` at a time. The error is that of the first to fail.
pub fn run(jobs: Vec<Job>, at_once: usize, progress: &dyn Progress) -> Result<()> {
    let shared = Shared { progress, failure: OnceLock::new() };
    let workers = at_once.min(jobs.len());
    let queue = Mutex::new(jobs.into_iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    std::thread::scope(|scope| {
        for _ in 0..workers {
            // Python's import machinery recurses deeply, and expects a main thread's stack.
            let worker = std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, || {
                while let Some(job) = next() {
                    if let Err(error) = shared.keep_going().and_then(|()| job(&shared)) {
                        shared.failure.get_or_init(|| error);
                    }
                }
            });
            if let Err(cause) = worker {
                shared.failure.get_or_init(|| {
                    Error::environment(format!("cannot start a thread: {cause}"))
                        .with_hint("lower `--threads`")
                });
            }
        }
    });
    shared.failure.into_inner().map_or(Ok(()), Err)
}

/// Jobs share one bar, so only the caller begins and ends it.
struct Shared<'a> {
    progress: &'a dyn Progress,
    failure: OnceLock<Error>,
}

impl Progress for Shared<'_> {
    fn advance(&self, bytes: u64) {
        self.progress.advance(bytes);
    }

    fn keep_going(&self) -> Result<()> {
        self.failure.get().cloned().map_or_else(|| self.progress.keep_going(), Err)
    }

    fn status(&self, verb: &str, detail: &str) {
        self.progress.status(verb, detail);
    }
}
