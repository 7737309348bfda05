//! A whole file as text.

use d3pack_base::lines::Lines;
use d3pack_base::{Error, Result, text};
use d3pack_runtime::limits::MAX_REQUEST_BYTES;

/// Line endings stay as they are, since a cell may hold any.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let too_large = || {
        Error::input(format!("it is over the limit of {}", text::size(MAX_REQUEST_BYTES as u64)))
            .with_hint("split it, or use JSON Lines")
    };
    if bytes.len() > MAX_REQUEST_BYTES {
        return Err(too_large());
    }
    let mut text = Lines::new(bytes, MAX_REQUEST_BYTES, too_large).into_text()?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}
