//! `tensors.json`: where each source tensor lies, since names are lost inside a graph.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::layout::Graph;

/// Every tensor of the source, by its name without any `model.` in front.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TensorMap {
    pub tensors: BTreeMap<String, StoredTensor>,
}

/// One tensor in the bundle: row-major and little-endian.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StoredTensor {
    /// A path in the bundle, in which `*` is any bucket.
    pub file: String,
    /// Of the first element.
    pub offset: u64,
    #[serde(rename = "type")]
    pub storage: Storage,
    /// As in the source.
    pub shape: Vec<usize>,
    pub transform: Transform,
    /// Where the fp16 scales start: for int8 one for each row, and for int4 one for every 16 values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scales_offset: Option<u64>,
}

impl StoredTensor {
    /// Whether it lies in the weight file of a text graph, or of a part of one.
    pub fn is_in_text_graph(&self) -> bool {
        self.file.starts_with(&Graph::Text(0).name_with('*'))
    }
}

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Storage {
    Int8,
    Fp16,
    Fp32,
    /// Two to a byte, the first in its low half.
    Int4,
}

/// What was done to each source value `w` before storing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Transform {
    None,
    /// `1 + w`.
    OnePlus,
    /// `-exp(w)`.
    NegativeExp,
}
