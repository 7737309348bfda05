//! Opening a bundle or a checkpoint with a backend.

use std::path::{Path, PathBuf};

use d3pack_base::Result;
use d3pack_bundle::Bundle;
use d3pack_checkpoint::Checkpoint;
use d3pack_kernels::Rounding;
use d3pack_registry::format::Entry;
use d3pack_registry::layout;

use crate::Model;
use crate::engine::graph::GraphEngine;
use crate::engine::mil::MilRunner;
use crate::engine::native::NativeEngine;
use crate::engine::tables::FileTables;
use crate::engine::weights::Weights;
use crate::engine::{Engine, GraphRunner, Products};
use crate::guard::{Guard, Guarded};
use crate::options::{Backend, Options, Precision};
use crate::prompt::{Prompter, read_tokenizer};

impl Model {
    /// Opens the bundle in this folder. Every backend keeps to the bundle's buckets, so all refuse the same requests.
    ///
    /// Each model file is compared with the bundle's entry when it is first used; see [`Options::skip_file_check`].
    pub fn open(bundle: &Path, options: &Options) -> Result<Self> {
        Self::of_bundle(&options.open_bundle(bundle)?, options)
    }

    /// The same for one that is open. Not a stable API.
    #[doc(hidden)]
    pub fn of_bundle(bundle: &Bundle, options: &Options) -> Result<Self> {
        let guard = Guard::new(bundle, options);
        // Building the tokenizer takes longer than all the rest.
        let (parts, tokenizer) =
            rayon::join(|| open_engine(bundle, options, &guard), || read_tokenizer(bundle.folder()));
        let (tables, engine, mapped) = parts?;
        let tokenizer = tokenizer?;
        for path in &mapped {
            bundle.require_listed(&path.strip_prefix(bundle.folder()).unwrap_or(path).to_string_lossy())?;
        }
        // A graph's own files are checked when it is first loaded.
        guard.admit(|path| !path.contains('/') || mapped.contains(&bundle.path(path)))?;
        let engine = Box::new(Guarded(engine, guard));
        let mut model = Self::from_parts(bundle.config().clone(), tokenizer, Box::new(tables), engine);
        model.warning = bundle.entry().and_then(Entry::failure);
        Ok(model.with(options))
    }

    fn with(mut self, options: &Options) -> Self {
        self.set_confidence(options.confidence);
        self.set_permutation_averaging(options.permutation_averaging);
        self.set_max_pixels(options.max_pixels.unwrap_or(usize::MAX));
        self
    }

    /// Opens a source checkpoint, which the native engine runs in f32 with no limit from buckets.
    pub fn open_checkpoint(folder: &Path) -> Result<Self> {
        Self::of_checkpoint(&Checkpoint::open_folder(folder)?, &Options::default())
    }

    /// The same for one that is open, and may have an adapter. Not a stable API.
    #[doc(hidden)]
    pub fn of_checkpoint(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let config = checkpoint.config().clone();
        let tables = FileTables::of_checkpoint(checkpoint)?;
        let engine = NativeEngine::new(config.clone(), Weights::of_checkpoint(checkpoint)?, Products::Fp32);
        let tokenizer = checkpoint.tokenizer()?.tokenizer;
        Ok(Self::from_parts(config, tokenizer, Box::new(tables), Box::new(engine)).with(options))
    }
}

impl Prompter {
    /// Reads the config and the tokenizer of the bundle in this folder, and compares both with the bundle's entry.
    pub fn open(bundle: &Path) -> Result<Self> {
        Self::open_with(bundle, &Options::default())
    }

    /// The same, with the options' [`Options::skip_file_check`], [`Options::max_pixels`] and cache.
    pub fn open_with(bundle: &Path, options: &Options) -> Result<Self> {
        Self::of_bundle(&options.open_bundle(bundle)?, options)
    }

    /// The same for one that is open. Not a stable API.
    #[doc(hidden)]
    pub fn of_bundle(bundle: &Bundle, options: &Options) -> Result<Self> {
        let mut prompter = Self::new(bundle.config().clone(), read_tokenizer(bundle.folder())?);
        Guard::new(bundle, options).admit(|path| path == layout::TOKENIZER)?;
        prompter.set_max_pixels(options.max_pixels.unwrap_or(usize::MAX));
        Ok(prompter)
    }
}

/// The tables, the engine, and the files that it has mapped.
fn open_engine(
    bundle: &Bundle,
    options: &Options,
    guard: &Guard,
) -> Result<(FileTables, Box<dyn Engine>, Vec<PathBuf>)> {
    let config = bundle.config();
    let tables = FileTables::of_bundle(bundle.folder(), config)?;
    if options.backend.resolved() != Backend::Native {
        let engine = GraphEngine::new(config, &tables, graph_runner(bundle, options, guard.clone())?)?;
        return Ok((tables, Box::new(engine), Vec::new()));
    }
    let weights = Weights::of_bundle(bundle)?;
    let products = if options.precision == Precision::Fp32 { Products::Fp32 } else { Products::Int8Weights };
    let mapped = weights.paths().cloned().collect();
    Ok((tables, Box::new(NativeEngine::new(config.clone(), weights, products)), mapped))
}

/// Core ML where `options` ask for it, and otherwise the executor. Core ML needs no guard, as it loads only
/// copies that were compared with the entry.
pub(crate) fn graph_runner(bundle: &Bundle, options: &Options, guard: Guard) -> Result<Box<dyn GraphRunner>> {
    let rounding = if options.precision == Precision::Fp32 { Rounding::None } else { Rounding::Half };
    match options.backend.resolved() {
        Backend::CoreMl => core_ml(bundle, options),
        _ => Ok(Box::new(MilRunner::new(bundle.folder(), rounding, None).guarded_by(guard))),
    }
}

#[cfg(target_vendor = "apple")]
fn core_ml(bundle: &Bundle, options: &Options) -> Result<Box<dyn GraphRunner>> {
    use crate::engine::coreml::{Apple, CoreMlRunner};
    let entry = bundle.entry().cloned();
    Ok(Box::new(CoreMlRunner::new(Apple, bundle.folder(), entry, &options.cache()?, options)))
}

#[cfg(not(target_vendor = "apple"))]
fn core_ml(_: &Bundle, _: &Options) -> Result<Box<dyn GraphRunner>> {
    Err(d3pack_base::Error::environment("Core ML exists only on Apple systems")
        .with_hint("use `--backend native`")
        .because(d3pack_base::Fault::CoreMl { graph: None }))
}
