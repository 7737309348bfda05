//! What a route answers.

use std::path::PathBuf;

use serde_json::{Value, json};

/// A reply, where `Err` is a refusal that ends the route early.
pub(crate) type Routed<T = Reply> = Result<T, Reply>;

pub(crate) struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Body,
}

pub(crate) enum Body {
    Bytes(Vec<u8>),
    File(Box<Slice>),
}

/// Part of a file, and what goes wrong while it is sent.
pub(crate) struct Slice {
    pub path: String,
    pub source: PathBuf,
    pub start: u64,
    pub length: u64,
    /// Less than `length` when the reply is cut or stalls.
    pub stop_after: u64,
    pub stall: bool,
    pub flip_at: Option<u64>,
}

impl Reply {
    pub fn text(status: u16, text: impl Into<String>) -> Self {
        Self { status, headers: Vec::new(), body: Body::Bytes(text.into().into()) }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

pub(crate) fn json_reply(value: &Value) -> Reply {
    Reply::text(200, value.to_string()).with("Content-Type", "application/json")
}

pub(crate) fn refusal(status: u16, code: &str, message: &str) -> Reply {
    Reply { status, ..json_reply(&json!({"error": message})) }
        .with("X-Error-Code", code)
        .with("X-Error-Message", message)
        .with("X-Request-Id", "mock-request")
}

pub(crate) fn quoted(hash: &str) -> String {
    format!("\"{hash}\"")
}

pub(crate) fn bad(message: &str) -> Reply {
    Reply { status: 400, ..json_reply(&json!({"error": message})) }.with("X-Error-Message", message)
}
