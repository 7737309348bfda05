//! The choices of how a bundle runs.

use std::path::PathBuf;

use d3pack_base::{Result, files};

/// What computes the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Core ML on a Mac, and the native engine elsewhere.
    #[default]
    Auto,
    /// The bundle's graphs, through Apple's Core ML.
    CoreMl,
    /// The bundle's graphs, through d3pack's own executor. It is for checking them, and computes the padding too.
    Mil,
    /// The bundle's weights, through a direct implementation of the model.
    Native,
}

impl Backend {
    /// The backend that runs when this one is asked for: never [`Self::Auto`].
    pub fn resolved(self) -> Self {
        match self {
            Self::Auto if cfg!(target_vendor = "apple") => Self::CoreMl,
            Self::Auto => Self::Native,
            chosen => chosen,
        }
    }
}

/// The processors that Core ML may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The executor rounds every fp16 tensor, and the native engine multiplies quantised weights in 16-bit integers.
    #[default]
    Fp16,
    /// Everything is computed in f32.
    Fp32,
}

/// How [`Model::open`] runs a bundle.
#[derive(Clone, Debug, Default)]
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
    /// Do not hold the model files to the bundle's entry, as for a bundle that was edited on purpose or has
    /// no entry. The check reads each file once, and is remembered in d3pack's cache until that file changes.
    pub skip_file_check: bool,
    /// Where compiled graphs and the results of that check are kept. By default, d3pack's cache.
    pub cache_folder: Option<PathBuf>,
}

impl Options {
    pub(crate) fn cache(&self) -> Result<PathBuf> {
        self.cache_folder.clone().map_or_else(files::cache_dir, Ok)
    }
}
