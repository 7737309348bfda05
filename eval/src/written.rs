//! The cases as they are written. A `Request` shows neither its options nor its media's paths, which
//! labels and result keys need.

use std::collections::BTreeMap;

use d3pack_base::{Error, Result};
use serde_json::value::RawValue;

/// One case's fields, each as its JSON text.
pub type Fields = BTreeMap<String, Box<RawValue>>;

/// Every case of a file that `RequestReader` has read without an error, in the same order.
pub fn cases(bytes: &[u8]) -> Result<Vec<Fields>> {
    let not_strict = |cause: serde_json::Error| {
        Error::input(format!("a label file must be strict JSON: {cause}"))
            .with_hint("write null in place of NaN and Infinity")
    };
    let (text, mut cases) = (decode(bytes), Vec::new());
    for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
        match value.map_err(not_strict)?.get() {
            array if array.starts_with('[') => {
                cases.extend(serde_json::from_str::<Vec<Fields>>(array).map_err(not_strict)?);
            }
            object => cases.push(serde_json::from_str(object).map_err(not_strict)?),
        }
    }
    Ok(cases)
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xFF, 0xFE, ..] | [_, 0, ..] => utf16(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, _, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n")
}
