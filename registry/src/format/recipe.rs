//! The entry's `recipe`.

use d3pack_base::text;
use serde::{Deserialize, Serialize};

use super::Storage;
use crate::layout;

/// With the source, all that decides the model files' bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Recipe {
    pub buckets: Vec<usize>,
    pub patches: Vec<usize>,
    pub weights: Weights,
    /// Patterns of the projections that stay fp16 in a quantised bundle.
    pub keep_fp16: Vec<String>,
    /// The most bytes of text weights in one part, where a size was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_size: Option<u64>,
    #[serde(default, skip_serializing_if = "Layout::is_default")]
    pub layout: Layout,
    /// Absent if every weight was rounded to nearest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// Whether the adapter's matrices lie in a second weight file, and not merged into the first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unmerged: bool,
    /// Changes whenever the same source and recipe would give other bytes.
    pub graph_version: u32,
}

/// How the text model's projections are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Weights {
    #[default]
    Int8,
    Fp16,
    /// The MLPs in 4-bit blocks, and the other projections in int8.
    Int4,
}

/// The requests that chose how each weight was rounded. The bundle holds none of their content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[display("{}{} ({})", if *builtin { "the built-in " } else { "" }, text::count(*requests, "request"), text::short_hash(sha256))]
pub struct Calibration {
    /// Of the algorithm and the built-in requests.
    pub version: u32,
    pub builtin: bool,
    pub requests: usize,
    /// Of the requests in order, and their images. Labels and how the file is saved play no part.
    pub sha256: String,
}

impl Recipe {
    /// The format of an entry with this recipe: the earliest that can hold it.
    pub fn format_version(&self) -> u32 {
        let is_plain =
            self.layout.is_default() && self.calibration.is_none() && self.weights != Weights::Int4;
        match (self.unmerged, is_plain) {
            (true, _) => 3,
            (_, false) => 2,
            _ => 1,
        }
    }

    /// What an adapter's survival was measured after, which calibration has no part in.
    pub fn rounding(&self) -> &'static str {
        if self.calibration.is_some() { "rounding to nearest" } else { "rounding" }
    }

    /// Its weights and layout in a word or three, as in `int8 calibrated compact`.
    pub fn label(&self) -> String {
        let calibrated = self.calibration.as_ref().map(|_| "calibrated".into());
        let layout = (!self.layout.is_default()).then(|| self.layout.to_string());
        text::join([Some(self.weights.to_string()), calibrated, layout].into_iter().flatten(), " ")
    }
}

/// How a bundle's files and graphs are arranged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Layout {
    /// As FluidUse's `D3Manager` loads it.
    #[default]
    D3manager,
    /// Smaller tables and tower, and many prompts in a call. Only d3pack's own hosts load it.
    Compact,
}

impl Layout {
    /// Files leave the default out, and digests depend on that.
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// The file of the embeddings, and how it holds them. Any scales follow the last row.
    pub fn embeddings(self) -> (&'static str, Storage) {
        match self {
            Self::D3manager => (layout::EMBEDDINGS, Storage::Fp16),
            Self::Compact => (layout::COMPACT_EMBEDDINGS, Storage::Int8),
        }
    }

    /// Whether one call of a text graph holds prompts that share nothing.
    pub fn packs_prompts(self) -> bool {
        self == Self::Compact
    }
}
