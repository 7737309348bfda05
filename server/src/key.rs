//! The API key.

use std::env;
use std::ffi::OsString;

use axum::http::HeaderValue;
use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Result};
use subtle::ConstantTimeEq;

pub const VARIABLE: &str = "DECISION_API_KEY";

/// Kept as a hash, so that the time of a comparison tells nothing of the key's length either.
pub struct Key(String);

impl Key {
    /// `None` when the variable is unset.
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(key) = env::var_os(VARIABLE).map(OsString::into_encoded_bytes) else { return Ok(None) };
        // That is what a secret gives that failed to load.
        if key.is_empty() {
            return Err(Error::input(format!("{VARIABLE} is set, but empty"))
                .with_hint("give it the key; or unset it, to serve without one"));
        }
        if key.trim_ascii() != key || HeaderValue::from_bytes(&key).is_err() {
            return Err(Error::input(format!("no client could send {VARIABLE} in a header"))
                .with_hint("remove its control characters, and any space or line break at its ends"));
        }
        Ok(Some(Self(sha256_hex(&key))))
    }

    /// Whether an `Authorization` header bears this key.
    pub fn matches(&self, authorization: &HeaderValue) -> bool {
        const SCHEME: &[u8] = b"Bearer ";
        authorization.as_bytes().split_at_checked(SCHEME.len()).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(SCHEME)
                && sha256_hex(token).as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}
