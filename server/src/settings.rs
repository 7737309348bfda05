//! How a server behaves.

use std::time::{Duration, SystemTime};

use crate::{AccessLog, Key};

/// The interface that clients speak.
#[derive(Clone, Copy, PartialEq)]
pub enum Schema {
    /// That of the server which ships with each d3 model.
    Upstream,
    /// `systemone/0.2`, which gives each model a release date.
    Standard { released: SystemTime },
}

pub struct Settings {
    pub schema: Schema,
    pub key: Option<Key>,
    /// The requests that may wait behind the running one.
    pub queue: usize,
    /// As it arrives, and again once it is decompressed.
    pub body_bytes: usize,
    /// For a whole body to arrive.
    pub timeout: Duration,
    /// For its answer after that, the wait in the queue included.
    pub deadline: Option<Duration>,
    pub access_log: Option<AccessLog>,
}
