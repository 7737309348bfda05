//! Where media may come from, and resolving a path or a data URL under that policy.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use d3pack_base::{Error, Fault, Result, text};

use crate::limits::{LOCAL_MEDIA, MediaLimits, SERVER_MEDIA};

/// Where a request's images and videos may come from. No policy fetches a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MediaPolicy {
    /// Data URLs, and any path, taken from this folder if relative. For requests that you trust.
    Files(PathBuf),
    /// Only the data URLs that the server takes, within its limits. For other people's requests.
    DataUrls,
}

impl Default for MediaPolicy {
    /// Files, from the current folder.
    fn default() -> Self {
        Self::Files(PathBuf::new())
    }
}

impl MediaPolicy {
    /// The largest media that this policy lets in.
    pub fn limits(&self) -> MediaLimits {
        match self {
            Self::Files(_) => LOCAL_MEDIA,
            Self::DataUrls => SERVER_MEDIA,
        }
    }
}

/// The media types that the server takes: upstream's, and those of HEIC and AVIF.
pub(super) const IMAGE_TYPES: &[&str] =
    &["image/png", "image/jpeg", "image/jpg", "image/webp", "image/heic", "image/heif", "image/avif"];
pub(super) const VIDEO_TYPES: &[&str] = &["video/mp4", "video/webm", "video/quicktime", "video/x-matroska"];

/// Longer text is more likely bare base64 than a path, and would swamp a message.
const MAX_PATH_BYTES: usize = 1024;

pub(super) enum Location {
    File(PathBuf),
    Bytes(Vec<u8>),
}

/// `limit` bounds the bytes of a data URL. A file is not opened.
pub(super) fn locate(source: &str, policy: &MediaPolicy, types: &[&str], limit: u64) -> Result<Location> {
    let as_data_url = format!("a data URL that starts `data:{};base64,`", types[0]);
    let refuse = |problem: &str| {
        let path = if *policy == MediaPolicy::DataUrls { "" } else { "a local file's path, or " };
        Err(Error::input(problem).with_hint(format!("give {path}{as_data_url}")))
    };
    if let Some(url) = strip_data_scheme(source) {
        // A parameter such as `codecs=vp8,opus` may hold a comma, and base64 holds none.
        let Some((header, payload)) = url.rsplit_once(',') else {
            return refuse("the data URL has no comma");
        };
        let Some((parameters, _)) =
            header.rsplit_once(';').filter(|(_, encoding)| encoding.trim().eq_ignore_ascii_case("base64"))
        else {
            return refuse("the data URL is not base64");
        };
        let media_type = parameters.split(';').next().unwrap_or_default().trim();
        let strict = *policy == MediaPolicy::DataUrls;
        if strict && !types.iter().any(|known| known.eq_ignore_ascii_case(media_type)) {
            return refuse(&format!("the data URL's type must be one of {}", types.join(", ")));
        }
        return decode_base64(payload, strict, limit).map(Location::Bytes);
    }
    match policy {
        _ if is_url(source) => refuse("URLs are never fetched"),
        MediaPolicy::DataUrls => refuse("only data URLs are accepted here; paths are never opened"),
        _ if source.is_empty() || source.len() > MAX_PATH_BYTES => {
            refuse("it is neither a path nor a data URL")
        }
        MediaPolicy::Files(folder) => Ok(Location::File(folder.join(source))),
    }
}

fn strip_data_scheme(source: &str) -> Option<&str> {
    source
        .split_at_checked(5)
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("data:"))
        .map(|(_, rest)| rest)
}

fn is_url(source: &str) -> bool {
    let after_scheme = source.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '+');
    after_scheme.starts_with("://")
}

/// Unless `strict`, line breaks and missing padding are allowed, as command-line tools produce them.
fn decode_base64(payload: &str, strict: bool, limit: u64) -> Result<Vec<u8>> {
    let significant = payload.bytes().filter(|byte| *byte != b'=' && !byte.is_ascii_whitespace());
    check_bytes(significant.count() as u64 * 3 / 4, limit)?;
    let padding = if strict { DecodePaddingMode::RequireCanonical } else { DecodePaddingMode::Indifferent };
    let config =
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true).with_decode_padding_mode(padding);
    let engine = GeneralPurpose::new(&base64::alphabet::STANDARD, config);
    let decoded = match strict {
        true => engine.decode(payload),
        false => engine.decode(payload.split_ascii_whitespace().collect::<String>()),
    };
    decoded.map_err(|cause| {
        Error::input(format!("the data URL's base64 is invalid: {cause}"))
            .with_hint("use the standard alphabet, with padding and without line breaks")
    })
}

pub(super) fn check_bytes(bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit {
        return Err(Error::input(format!("it has {bytes} bytes, over the limit of {}", text::size(limit)))
            .with_hint("compress it more, or make it smaller")
            .because(Fault::OverLimit { unit: "bytes", limit }));
    }
    Ok(())
}

/// Checked from a header, before any pixel is decoded.
pub(super) fn check_pixels(width: u64, height: u64, limit: u64) -> Result<()> {
    if width.saturating_mul(height) > limit {
        return Err(Error::input(format!("{width}x{height} is over the limit of {limit} pixels"))
            .with_hint("scale it down first")
            .because(Fault::OverLimit { unit: "pixels", limit }));
    }
    Ok(())
}
