//! From a body's bytes to its JSON and its image parts.

use std::collections::BTreeMap;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, header};
use d3pack_base::Error;
use d3pack_runtime::limits::MAX_IMAGES;
use multer::Multipart;

/// By name.
pub type Parts = BTreeMap<String, Bytes>;

const JSON_PART: &str = "request";
const MULTIPART_HINT: &str = "send the JSON as the part `request`, and one part for each asset that names it";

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
        let mut multipart = Multipart::new(Body::from(body).into_data_stream(), boundary);
        let mut parts = Parts::new();
        while let Some(field) = multipart.next_field().await.map_err(unusable)? {
            if parts.len() > MAX_IMAGES {
                let message = format!("the body has parts for over {MAX_IMAGES} assets, which is the limit");
                return Err(Error::input(message));
            }
            let name = field.name().unwrap_or_default().to_owned();
            if parts.insert(name.clone(), field.bytes().await.map_err(unusable)?).is_some() {
                return Err(Error::input(format!("two parts are called {name:?}")));
            }
        }
        let json =
            parts.remove(JSON_PART).ok_or_else(|| Error::input("the body has no part called `request`"))?;
        Ok((json, parts))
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
