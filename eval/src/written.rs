//! The cases as they are written. A `Request` does not show its options, which labels need.

use std::collections::BTreeMap;

use d3pack_base::lines::Lines;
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
    let lines = Lines::new(bytes, bytes.len(), || unreachable!("no line is longer than its file"));
    let (text, mut cases) = (lines.map(|line| line.text).collect::<Result<Vec<_>>>()?.join("\n"), Vec::new());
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
