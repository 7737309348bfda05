//! Telling other sites' web pages from the user's own programs.

use std::net::IpAddr;

use axum::http::{HeaderMap, Uri, header};

/// Whether a browser sent it for a page that does not come from the browser's own machine.
///
/// Browsers put `Origin` on every POST. It is not compared with `Host`, since a site can point its own name here.
pub fn is_another_site(headers: &HeaderMap) -> bool {
    let origins = headers.get_all(header::ORIGIN).into_iter();
    origins.map(|origin| Uri::try_from(origin.as_bytes()).ok()).any(|origin| !origin.is_some_and(is_loopback))
}

fn is_loopback(origin: Uri) -> bool {
    let host = origin.host().unwrap_or_default().to_ascii_lowercase();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || host.ends_with(".localhost") || address.is_ok_and(|address| address.is_loopback())
}
