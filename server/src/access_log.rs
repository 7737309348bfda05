//! A line for each request. Nothing that a client wrote is in it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, Once, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use d3pack_base::{IoContext, Result};
use d3pack_terminal::Terminal;
use serde_json::json;

/// What web servers log for a client that left before its reply.
const CLIENT_LEFT: u16 = 499;

/// Where the lines go.
#[derive(Clone)]
pub struct AccessLog(Arc<Mutex<dyn Write + Send>>);

impl AccessLog {
    /// Appends to this file; `-` is standard error.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(match path == Path::new("-") {
            true => Arc::new(Mutex::new(io::stderr())),
            false => {
                Arc::new(Mutex::new(File::options().append(true).create(true).open(path).writing(path)?))
            }
        }))
    }
}

/// One request's facts. They are written once neither its connection nor the model is working on it.
pub struct Visit {
    log: Option<AccessLog>,
    id: String,
    time: SystemTime,
    /// None for a path that is no route.
    route: Option<&'static str>,
    pub status: OnceLock<u16>,
    pub input_tokens: OnceLock<usize>,
    /// When its body had arrived, and when it had the model.
    pub queued: OnceLock<Instant>,
    pub started: OnceLock<Instant>,
}

impl Visit {
    pub fn new(log: Option<AccessLog>, id: String, route: Option<&'static str>) -> Self {
        let (status, input_tokens, queued, started) = Default::default();
        Self { log, id, time: SystemTime::now(), route, status, input_tokens, queued, started }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let Some(log) = &self.log else { return };
        let now = Instant::now();
        let milliseconds = |time: Duration| time.as_micros() as f64 / 1e3;
        let line = json!({
            "time": humantime::format_rfc3339_millis(self.time).to_string(),
            "id": self.id,
            "route": self.route,
            "status": self.status.get().unwrap_or(&CLIENT_LEFT),
            "input_tokens": self.input_tokens.get(),
            "wait_ms": self.queued.get().map(|&queued| milliseconds(*self.started.get().unwrap_or(&now) - queued)),
            "run_ms": self.started.get().map(|&started| milliseconds(now - started)),
        });
        if let Err(cause) =
            log.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(format!("{line}\n").as_bytes())
        {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| Terminal::new(false).warn(&format!("cannot write the access log: {cause}")));
        }
    }
}
