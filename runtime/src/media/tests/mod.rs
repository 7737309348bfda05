mod buffers;
mod heif;
mod images;
mod videos;

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use d3pack_base::{Error, Result};
use d3pack_registry::BundleConfig;
use serde_json::{Value, json};

use super::pixels::Size;
use super::source::ImageSource;
use super::{MediaPolicy, RgbImage, Visual, still};
use crate::Request;
use crate::tests::fakes::config;
use crate::tests::fixture;

fn bytes(name: &str) -> Vec<u8> {
    fs::read(fixture("media").join(name)).unwrap()
}

fn decoded(name: &str) -> RgbImage {
    decode(&bytes(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn decode(bytes: &[u8]) -> Result<RgbImage> {
    still::decode(bytes, &request(json!({}), &fixtures()).media)?.seen()
}

/// The size that a request's tokens are first counted by.
fn stated_size(name: &str) -> Option<Size> {
    still::size(&ImageSource::Named(name.into()), &request(json!({}), &fixtures()).media)
}

fn data_url(media_type: &str, bytes: &[u8]) -> String {
    format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(bytes))
}

fn fixtures() -> MediaPolicy {
    files_in(&fixture("media"))
}

fn files_in(folder: &Path) -> MediaPolicy {
    MediaPolicy::Files(folder.into())
}

/// `media` is a request without its questions.
fn request(mut media: Value, policy: &MediaPolicy) -> Request {
    media["questions"] = json!({"q": {"type": "noul"}});
    Request::from_value(&media).unwrap().with_media_policy(policy.clone())
}

fn load_for(config: &BundleConfig, request: &Request) -> Result<Vec<Visual>> {
    super::check_counts(&request.media, config)?;
    Ok([
        super::load_images(&request.media, config, super::Depth::Pixels)?,
        super::load_videos(&request.media, config)?,
    ]
    .concat())
}

fn load(media: Value, policy: &MediaPolicy) -> Vec<Visual> {
    load_for(&config(), &request(media, policy)).unwrap()
}

fn refusal(media: Value, policy: &MediaPolicy) -> Error {
    load_for(&config(), &request(media, policy)).err().expect("it should be refused")
}

/// The largest and the mean difference between bytes.
fn difference(a: &[u8], b: &[u8]) -> (u8, f64) {
    assert_eq!(a.len(), b.len());
    let gaps = a.iter().zip(b).map(|(a, b)| a.abs_diff(*b));
    (gaps.clone().max().unwrap(), gaps.map(f64::from).sum::<f64>() / a.len() as f64)
}
