//! Flags that several commands take.

use std::num::NonZeroUsize;
use std::path::Path;

use clap::{Args, ValueEnum};
use d3pack_base::{Error, Result};
use d3pack_runtime::{Backend, Confidence, Model, Options, Precision};

use crate::terminal::Terminal;

/// The flags of every command.
#[derive(Args)]
pub struct CommonFlags {
    /// Threads to compute with [default: every core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Print no progress or warnings
    #[arg(long, short, global = true)]
    quiet: bool,
}

impl CommonFlags {
    /// Sets up the threads, and returns where to report.
    pub fn apply(&self) -> Result<Terminal> {
        if let Some(threads) = self.threads {
            rayon::ThreadPoolBuilder::new().num_threads(threads.get()).build_global().map_err(|cause| {
                Error::environment(format!("cannot start {threads} threads: {cause}"))
                    .with_hint("lower `--threads`")
            })?;
        }
        Ok(Terminal::new(self.quiet))
    }
}

/// How to run a bundle.
#[derive(Args)]
pub struct ModelFlags {
    /// What computes the model
    #[arg(long, value_enum, default_value = "auto")]
    backend: BackendFlag,
    /// The arithmetic of the CPU backends
    #[arg(long, value_enum, default_value = "fp16")]
    precision: PrecisionFlag,
    /// The formula for `confidence`
    #[arg(long, value_enum, default_value = "entropy")]
    confidence: ConfidenceFlag,
    /// Also run each choice with its options reversed, and average the two
    #[arg(long)]
    permutation_averaging: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendFlag {
    /// `coreml` on a Mac, `native` elsewhere
    Auto,
    /// The graphs, through Apple's Core ML
    Coreml,
    /// The graphs, through d3pack's executor
    Mil,
    /// The weights, through a direct implementation on the CPU
    Native,
}

#[derive(Clone, Copy, ValueEnum)]
enum PrecisionFlag {
    /// `mil` rounds every fp16 tensor; `native` multiplies int8 weights in 16-bit integers
    Fp16,
    /// Everything in f32
    Fp32,
}

#[derive(Clone, Copy, ValueEnum)]
enum ConfidenceFlag {
    /// That of the runtime shipped with each model
    Entropy,
    /// That of the semantic router
    Router,
}

impl ModelFlags {
    /// The library's options for these flags.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.backend = match self.backend {
            BackendFlag::Auto => Backend::Auto,
            BackendFlag::Coreml => Backend::CoreMl,
            BackendFlag::Mil => Backend::Mil,
            BackendFlag::Native => Backend::Native,
        };
        options.precision = match self.precision {
            PrecisionFlag::Fp16 => Precision::Fp16,
            PrecisionFlag::Fp32 => Precision::Fp32,
        };
        options
    }

    /// Opens the bundle in this folder.
    pub fn open(&self, bundle: &Path) -> Result<Model> {
        let mut model = Model::open(bundle, &self.options())?;
        model.set_permutation_averaging(self.permutation_averaging);
        model.set_confidence(match self.confidence {
            ConfidenceFlag::Entropy => Confidence::Entropy,
            ConfidenceFlag::Router => Confidence::Router,
        });
        Ok(model)
    }
}
