//! From a body's bytes to its JSON and its image parts.
//!
//! tower-http's decompression is not used: its zstd is C, which d3run does without, and it would run on the one
//! thread that serves every connection.

use std::collections::BTreeMap;
use std::io::{self, Read};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, header};
use d3pack_base::Error;
use flate2::read::MultiGzDecoder;
use multer::Multipart;
use ruzstd::decoding::StreamingDecoder;

use crate::refusal::Refusal;

/// By name.
pub type Parts = BTreeMap<String, Bytes>;

const JSON_PART: &str = "request";
const MULTIPART_HINT: &str = "send the JSON as the part `request`, and one part for each asset that names it";

/// It stops as soon as the result is over `limit`.
pub fn decompress(headers: &HeaderMap, body: Vec<u8>, limit: usize) -> Result<Vec<u8>, Refusal> {
    let names =
        headers.get_all(header::CONTENT_ENCODING).iter().map(|name| String::from_utf8_lossy(name.as_bytes()));
    let (name, mut plain) = (d3pack_base::text::join(names, ", ").to_lowercase(), Vec::new());
    let mut append = |decoder: &mut dyn Read| {
        decoder.take((limit - plain.len()) as u64 + 1).read_to_end(&mut plain).map(|_| plain.len() <= limit)
    };
    let mut zstd_frames = |mut rest: &[u8]| {
        while !rest.is_empty() {
            let mut frame = StreamingDecoder::new(&mut rest).map_err(io::Error::other)?;
            if !append(&mut frame)? {
                return Ok(false);
            }
            if frame
                .decoder
                .get_checksum_from_data()
                .is_some_and(|sum| Some(sum) != frame.decoder.get_calculated_checksum())
            {
                return Err(io::Error::other("its checksum is wrong"));
            }
        }
        Ok(true)
    };
    let fits = match name.as_str() {
        "" | "identity" => return Ok(body),
        "zstd" => zstd_frames(&body),
        "gzip" | "x-gzip" => append(&mut MultiGzDecoder::new(&body[..])),
        _ => return Err(Refusal::Encoding(name)),
    };
    match fits {
        Ok(true) => Ok(plain),
        Ok(false) => Err(Refusal::TooLarge(limit)),
        Err(cause) => Err(Error::input(format!("the body is not valid {name}: {cause}"))
            .with_hint("check `Content-Encoding`")
            .into()),
    }
}

/// The JSON and the other parts. A body that is not multipart is all JSON, whatever type it claims.
pub fn split(headers: &HeaderMap, body: Vec<u8>) -> Result<(Bytes, Parts), Error> {
    let unusable = |cause: multer::Error| Error::input(format!("the multipart body cannot be read: {cause}"));
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = match multer::parse_boundary(content_type.unwrap_or_default()) {
        Err(cause @ multer::Error::NoBoundary) => {
            return Err(unusable(cause).with_hint("give one in `Content-Type`"));
        }
        Err(_) => return Ok((body.into(), Parts::new())),
        Ok(boundary) => boundary,
    };
    let read = async {
        let (mut multipart, mut parts) =
            (Multipart::new(Body::from(body).into_data_stream(), boundary), Parts::new());
        while let Some(field) = multipart.next_field().await.map_err(unusable)? {
            let name = field.name().unwrap_or_default().to_owned();
            if parts.insert(name.clone(), field.bytes().await.map_err(unusable)?).is_some() {
                return Err(Error::input(format!("two parts are called {name:?}")));
            }
        }
        Ok((
            parts.remove(JSON_PART).ok_or_else(|| Error::input("the body has no part called `request`"))?,
            parts,
        ))
    };
    // The bytes are all here, so this never waits.
    tokio::runtime::Handle::current().block_on(read).map_err(|error| error.with_hint(MULTIPART_HINT))
}

/// Refuses any part that no asset took.
pub fn require_none_left(parts: &Parts) -> Result<(), Error> {
    parts.keys().next().map_or(Ok(()), |name| {
        Err(Error::input(format!("no asset names the part {name:?}")).with_hint(MULTIPART_HINT))
    })
}
