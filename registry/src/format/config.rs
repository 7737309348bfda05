//! `coreml_config.json` in full: release 1's [`BundleConfig`], which cannot grow, and the layout.

use std::path::Path;

use d3pack_base::{Result, files};
use serde::{Deserialize, Serialize};

use super::Storage;
use crate::{BundleConfig, layout};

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
    /// Files leave the default out, as release 1 did.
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

/// The keys that `D3Manager` reads, with d3pack's own under `d3pack` and `layout`.
#[derive(Clone, Debug, PartialEq, Serialize, derive_more::Deref, derive_more::DerefMut)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(transform = crate::schemas::either_buckets_key))]
pub struct Config {
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub model: BundleConfig,
    #[serde(default, skip_serializing_if = "Layout::is_default")]
    pub layout: Layout,
}

impl Config {
    /// Reads and validates that of the bundle in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let model = BundleConfig::read(folder)?;
        let Added { layout } = files::read_json(&folder.join(layout::CONFIG))?;
        Self { model, layout }.validated().map_err(|error| error.at(folder.join(layout::CONFIG).display()))
    }

    /// Parses and validates the file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let Added { layout } = files::parse_json(bytes, layout::CONFIG)?;
        Self { model: files::parse_json(bytes, layout::CONFIG)?, layout }.validated()
    }

    /// Itself, unless [`BundleConfig::validate`] or its layout refuses it.
    pub fn validated(self) -> Result<Self> {
        self.model.validate()?;
        let rule = (
            self.is_chunked() || !self.layout.packs_prompts(),
            "the compact layout needs buckets in multiples of 64, and a `linear_conv_kernel_dim` of at most 64",
        );
        crate::bundle_config::require(&[rule])
            .map(|()| self)
            .map_err(|error| error.with_hint("convert or download the bundle again"))
    }

    /// As [`BundleConfig::suits_d3manager`].
    pub fn suits_d3manager(&self) -> bool {
        self.layout.is_default() && self.model.suits_d3manager()
    }

    /// As [`BundleConfig::to_file`].
    pub fn to_file(&self) -> Vec<u8> {
        crate::bundle_config::file_of(self, self.suits_d3manager())
    }

    /// As [`BundleConfig::tables`].
    pub fn tables(&self) -> Vec<(&'static str, u64)> {
        let mut tables = self.model.tables();
        if self.layout == Layout::Compact {
            tables[0] = (layout::COMPACT_EMBEDDINGS, self.vocab_size as u64 * (self.hidden_size as u64 + 2));
        }
        tables
    }
}

/// Read in a pass of its own, since serde's `flatten` loses the line of an error.
#[derive(Deserialize)]
struct Added {
    #[serde(default)]
    layout: Layout,
}
