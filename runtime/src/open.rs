//! Opening a bundle or a checkpoint with a backend.

use std::path::{Path, PathBuf};

use d3pack_base::Result;
use d3pack_checkpoint::Checkpoint;
use d3pack_kernels::Rounding;
use d3pack_registry::format::Entry;
use d3pack_registry::{BundleConfig, layout};

use crate::Model;
use crate::engine::graph::GraphEngine;
use crate::engine::mil::MilRunner;
use crate::engine::native::NativeEngine;
use crate::engine::tables::FileTables;
use crate::engine::weights::Weights;
use crate::engine::{Engine, GraphRunner};
use crate::guard::{Guard, Guarded};
use crate::options::{Backend, Options, Precision};
use crate::prompt::{Prompter, read_tokenizer};

impl Model {
    /// Opens the bundle in this folder. Every backend keeps to the bundle's buckets, so all refuse the same requests.
    ///
    /// Each model file is held to the bundle's entry when it is first used; see [`Options::skip_file_check`].
    pub fn open(bundle: &Path, options: &Options) -> Result<Self> {
        let guard = Guard::new(bundle, options)?;
        let config = guard.read_config()?;
        // Building the tokenizer takes longer than all the rest.
        let (parts, tokenizer) =
            rayon::join(|| open_engine(bundle, &config, options, &guard), || read_tokenizer(bundle));
        let (tables, engine, mapped) = parts?;
        let tokenizer = tokenizer?;
        for path in &mapped {
            guard.require_listed(&path.strip_prefix(bundle).unwrap_or(path).to_string_lossy())?;
        }
        // A graph's own files are checked when it is first loaded.
        guard.admit(|path| !path.contains('/') || mapped.contains(&bundle.join(path)))?;
        let mut model =
            Self::from_parts(config, tokenizer, Box::new(tables), Box::new(Guarded(engine, guard)));
        model.warning = Entry::read(bundle).ok().and_then(|(entry, _)| entry.failure());
        Ok(model)
    }

    /// Opens a source checkpoint, which the native engine runs in f32 with no limit from buckets.
    pub fn open_checkpoint(folder: &Path) -> Result<Self> {
        Self::of_checkpoint(&Checkpoint::open_folder(folder)?)
    }

    /// The same for one that is open, and may have an adapter. Not a stable API.
    #[doc(hidden)]
    pub fn of_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        let config = checkpoint.config().clone();
        let tables = FileTables::of_checkpoint(checkpoint)?;
        let engine = NativeEngine::new(config.clone(), Weights::of_checkpoint(checkpoint)?, true);
        Ok(Self::from_parts(config, checkpoint.tokenizer()?.tokenizer, Box::new(tables), Box::new(engine)))
    }
}

impl Prompter {
    /// Reads the config and the tokenizer of the bundle in this folder, and compares both with the bundle's entry.
    pub fn open(bundle: &Path) -> Result<Self> {
        Self::open_with(bundle, &Options::default())
    }

    /// The same, with the options' [`Options::skip_file_check`] and cache.
    pub fn open_with(bundle: &Path, options: &Options) -> Result<Self> {
        let guard = Guard::new(bundle, options)?;
        let config = guard.read_config()?;
        let tokenizer = read_tokenizer(bundle)?;
        guard.admit(|path| path == layout::TOKENIZER)?;
        Ok(Self::new(config, tokenizer))
    }
}

/// The tables, the engine, and the files that it has mapped.
fn open_engine(
    bundle: &Path,
    config: &BundleConfig,
    options: &Options,
    guard: &Guard,
) -> Result<(FileTables, Box<dyn Engine>, Vec<PathBuf>)> {
    let tables = FileTables::of_bundle(bundle, config)?;
    if options.backend.resolved() != Backend::Native {
        let engine = GraphEngine::new(config, &tables, graph_runner(bundle, options, Some(guard.clone()))?)?;
        return Ok((tables, Box::new(engine), Vec::new()));
    }
    let weights = Weights::of_bundle(bundle, config)?;
    let exact = options.precision == Precision::Fp32;
    let mapped = weights.paths().cloned().collect();
    Ok((tables, Box::new(NativeEngine::new(config.clone(), weights, exact)), mapped))
}

/// Core ML where `options` ask for it, and otherwise the executor. Core ML needs no guard, as it loads only
/// copies that were held to the entry.
pub(crate) fn graph_runner(
    bundle: &Path,
    options: &Options,
    guard: Option<Guard>,
) -> Result<Box<dyn GraphRunner>> {
    let rounding = if options.precision == Precision::Fp32 { Rounding::None } else { Rounding::Half };
    match options.backend.resolved() {
        Backend::CoreMl => core_ml(bundle, options),
        _ => Ok(Box::new(MilRunner::new(bundle, rounding, None).guarded_by(guard))),
    }
}

#[cfg(target_vendor = "apple")]
fn core_ml(bundle: &Path, options: &Options) -> Result<Box<dyn GraphRunner>> {
    use crate::engine::coreml::{Apple, CoreMlRunner};
    Ok(Box::new(CoreMlRunner::new(Apple, bundle, &options.cache()?, options)?))
}

#[cfg(not(target_vendor = "apple"))]
fn core_ml(_: &Path, _: &Options) -> Result<Box<dyn GraphRunner>> {
    Err(d3pack_base::Error::environment("Core ML exists only on Apple systems")
        .with_hint("use `--backend native`")
        .because(d3pack_base::Fault::CoreMl { graph: None }))
}
