//! A request's body, as the server that ships with each d3 model takes it.

use d3pack_base::{Error, Result};
use d3pack_runtime::Request;
use serde::de::IgnoredAny;

use crate::values;

pub fn parse(body: Vec<u8>) -> Result<Request> {
    values::check_count(&body)?;
    let text = String::from_utf8(body).map_err(|_| {
        Error::input("the body is not UTF-8").with_hint(
            "send plain JSON; compressed and multipart bodies need `d3run serve --schema systemone/0.2`",
        )
    })?;
    let request = Request::parse(&text)?;
    // The library reads Python's `NaN` and `Infinity`, and serde_json does not.
    serde_json::from_str::<IgnoredAny>(text.trim_start_matches('\u{feff}')).map_err(|cause| {
        Error::input(format!("not valid JSON: {cause}")).with_hint("send null in place of NaN or Infinity")
    })?;
    if let Some(field) = request.unknown_keys().next() {
        return Err(Error::input(format!("unknown field `{field}`")).with_hint(
            "send only `state`, `questions`, `images`, `videos`, `assets`, `long_context` and `model`",
        ));
    }
    Ok(request)
}
