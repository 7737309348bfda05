//! Tests of the host, against what `fixtures/host/record.py` recorded and with fakes of the engine traits.

mod answers;
mod composed;
pub(crate) mod fakes;
mod faults;
mod graphs;
mod json;
mod prompts;
mod reader;
mod requests;
mod shared_state;
mod special_tokens;

use std::path::{Path, PathBuf};

use d3pack_base::{Error, files};
use serde::de::DeserializeOwned;

use crate::RgbImage;

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/host").join(name)
}

pub(crate) fn recorded<T: DeserializeOwned>(file: &str, section: &str) -> Vec<T> {
    let mut sections: serde_json::Value = files::read_json(&fixture(file)).unwrap();
    let rows: Vec<T> = serde_json::from_value(sections[section].take()).unwrap();
    assert!(!rows.is_empty());
    rows
}

/// The bytes of `noise` in the recording script.
pub(crate) fn noise(count: usize, seed: usize) -> Vec<u8> {
    let mixed = (0..count).map(|index| ((index + seed * 7919) as u32).wrapping_mul(2_654_435_761));
    mixed.map(|mixed| ((mixed ^ mixed >> 15).wrapping_mul(2_246_822_519) >> 24) as u8).collect()
}

pub(crate) fn noise_image(width: usize, height: usize, seed: usize) -> RgbImage {
    RgbImage::new(width, height, noise(3 * width * height, seed)).unwrap()
}

/// The error has a hint, and its message has all these parts.
#[track_caller]
pub(crate) fn assert_says(error: &Error, parts: &[&str]) {
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "expected {parts:?} in: {error}");
    assert!(error.hint().is_some(), "no hint for: {error}");
}

#[track_caller]
pub(crate) fn assert_close(found: &[impl Into<f64> + Copy], expected: &[f64], tolerance: f64) {
    let found: Vec<f64> = found.iter().map(|&value| value.into()).collect();
    let close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(close && found.len() == expected.len(), "found {found:?}, expected {expected:?}");
}
