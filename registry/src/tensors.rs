//! `tensors.json`: where each source tensor lies, since names are lost inside a graph.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::layout::Graph;

/// Stands for the weight file of any vision graph, which is the same in all of them.
pub const VISION_WEIGHTS: &str = "vision_P*.mlpackage/Data/com.apple.CoreML/weights/weight.bin";

/// The name given to the only tensor of `readout.safetensors`.
pub const READOUT: &str = "readout.weight";
/// The token embeddings.
pub const EMBEDDINGS: &str = "language_model.embed_tokens.weight";
/// The vision tower's position table.
pub const POSITION_ROWS: &str = "visual.pos_embed.weight";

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
    /// For int8, where the rows' fp16 scales start.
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    Int8,
    Fp16,
    Fp32,
}

impl Storage {
    /// The bytes of one element.
    pub fn width(self) -> usize {
        match self {
            Self::Int8 => 1,
            Self::Fp16 => 2,
            Self::Fp32 => 4,
        }
    }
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

/// The weight file pattern that `graph` shares with the graphs that differ from it only in size.
pub fn weights_of(graph: Graph) -> String {
    format!("{}.mlpackage/Data/com.apple.CoreML/weights/weight.bin", graph.name_with('*'))
}

/// The real paths that `file` stands for in a bundle with these graphs.
pub fn paths_of(file: &str, graphs: impl Iterator<Item = Graph>) -> Vec<String> {
    if !file.contains('*') {
        return vec![file.to_owned()];
    }
    graphs
        .filter(|&graph| weights_of(graph) == file)
        .map(|graph| file.replace('*', &graph.size().to_string()))
        .collect()
}
