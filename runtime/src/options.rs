//! The choices of how a bundle runs.

use std::path::{Path, PathBuf};

use d3pack_base::{Result, files};
use d3pack_bundle::{Bundle, FileCheck};
use serde::{Deserialize, Deserializer, Serialize};

use crate::Confidence;

/// What computes the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, strum::Display)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// On Apple silicon, Core ML; where that fails, its CPU and then the native engine. Elsewhere, the native engine.
    #[default]
    Auto,
    /// The bundle's graphs, through Apple's Core ML, with no fallback.
    #[cfg_attr(feature = "clap", value(name = "coreml"))]
    CoreMl,
    /// The bundle's graphs, through d3pack's own executor. It is for checking them, and computes the padding too.
    Mil,
    /// The bundle's weights, through a direct implementation of the model.
    Native,
}

impl Backend {
    /// The backend that is tried first when this one is asked for: never [`Self::Auto`].
    pub fn resolved(self) -> Self {
        match self {
            Self::Auto if cfg!(all(target_vendor = "apple", target_arch = "aarch64")) => Self::CoreMl,
            Self::Auto => Self::Native,
            chosen => chosen,
        }
    }
}

/// The processors that Core ML may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, strum::Display)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ComputeUnits {
    /// The CPU and the GPU, which others have found fastest for this architecture.
    #[default]
    CpuAndGpu,
    /// The CPU alone.
    Cpu,
    /// The CPU and the Neural Engine.
    CpuAndNeuralEngine,
    /// Whichever Core ML chooses.
    All,
}

/// The arithmetic of the two CPU backends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Precision {
    /// The executor rounds every fp16 tensor, and the native engine multiplies quantised weights in 16-bit integers.
    #[default]
    Fp16,
    /// Everything is computed in f32.
    Fp32,
}

/// How [`crate::Model::open`] runs a bundle. The command line, Python, C and Swift each fill in one of these.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// What computes the model.
    pub backend: Backend,
    /// The arithmetic of the CPU backends.
    pub precision: Precision,
    /// The processors that Core ML may use.
    pub compute_units: ComputeUnits,
    /// The bytes that Core ML's loaded graphs and the host may take together, by the entry's estimates. By
    /// default, what Metal lets the GPU use. A graph that is over it by itself is loaded alone.
    pub memory_budget: Option<u64>,
    /// Do not compare the model files with the bundle's entry, as for a bundle that was edited on purpose or has
    /// no entry. The check reads each file once, and is remembered in d3pack's cache until that file changes.
    #[serde(rename = "file_check", deserialize_with = "negated")]
    pub skip_file_check: bool,
    /// Where compiled graphs and the results of that check are kept. By default, d3pack's cache.
    pub cache_folder: Option<PathBuf>,
    /// As [`crate::Model::set_confidence`].
    pub confidence: Confidence,
    /// As [`crate::Model::set_permutation_averaging`].
    pub permutation_averaging: bool,
    /// As [`crate::Model::set_max_pixels`].
    pub max_pixels: Option<usize>,
}

fn negated<'de, D: Deserializer<'de>>(flag: D) -> Result<bool, D::Error> {
    bool::deserialize(flag).map(|on| !on)
}

impl Options {
    /// With the file check as these have it. Not a stable API.
    #[doc(hidden)]
    pub fn open_bundle(&self, folder: &Path) -> Result<Bundle> {
        Bundle::open(folder, if self.skip_file_check { FileCheck::Off } else { FileCheck::On })
    }

    pub(crate) fn cache(&self) -> Result<PathBuf> {
        self.cache_folder.clone().map_or_else(files::cache_dir, Ok)
    }
}
