//! What the tests share.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use d3pack_base::{Error, ErrorKind, Progress, Result};
use d3pack_mock_hub::{Fault, SIGNATURE};

pub const TOKEN: &str = "hf_testSecret";

/// Notes what it is told, and calls a hook with each line.
#[derive(Default)]
pub struct Recorder<'a> {
    advanced: AtomicU64,
    lines: Mutex<Vec<String>>,
    hook: Option<&'a (dyn Fn(&str) + Sync)>,
    stop_at: Option<u64>,
}

impl<'a> Recorder<'a> {
    pub fn with_hook(hook: &'a (dyn Fn(&str) + Sync)) -> Self {
        Self { hook: Some(hook), ..Self::default() }
    }

    pub fn stopping_at(bytes: u64) -> Self {
        Self { stop_at: Some(bytes), ..Self::default() }
    }

    pub fn advanced(&self) -> u64 {
        self.advanced.load(Ordering::Relaxed)
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }

    fn note(&self, line: String) {
        self.hook.inspect(|hook| hook(&line));
        self.lines.lock().unwrap().push(line);
    }
}

impl Progress for Recorder<'_> {
    fn advance(&self, bytes: u64) {
        self.advanced.fetch_add(bytes, Ordering::Relaxed);
    }
    fn keep_going(&self) -> Result<()> {
        match self.stop_at {
            Some(bytes) if self.advanced() >= bytes => Err(Error::environment("stopped").with_hint("go on")),
            _ => Ok(()),
        }
    }
    fn status(&self, verb: &str, detail: &str) {
        self.note(format!("{verb} {detail}"));
    }
}

pub fn reply(status: u16, headers: &[(&'static str, &str)], body: &str) -> Fault {
    let headers = headers.iter().map(|&(name, value)| (name, value.into())).collect();
    Fault::Reply { status, headers, body: body.into() }
}

/// Every error has the right kind, a hint and no secret. `words` are in its message or its hint.
#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error: Error = result.unwrap_err();
    let text = format!("{error}\n{}", error.hint().expect("a hint"));
    assert_eq!(error.kind(), kind, "{text}");
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} not in: {text}");
    assert!(!text.contains(TOKEN) && !text.contains(SIGNATURE), "{text}");
}
