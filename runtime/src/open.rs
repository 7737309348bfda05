//! Opening a bundle or a checkpoint with a backend.

use std::path::Path;

use d3pack_base::Result;
use d3pack_bundle::Bundle;
use d3pack_checkpoint::Checkpoint;
use d3pack_kernels::Rounding;
use d3pack_registry::format::Entry;
use d3pack_registry::layout;

use crate::Model;
use crate::answer::tuned::TunedReadout;
use crate::engine::coreml::{CoreMlEngine, CoreMlRunner, Framework, SelfTest};
use crate::engine::graph::GraphEngine;
use crate::engine::mil::MilRunner;
use crate::engine::native::NativeEngine;
use crate::engine::status::{EngineStatus, EngineWatch};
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
        #[cfg(target_vendor = "apple")]
        if options.backend.resolved() == Backend::CoreMl {
            return Self::on_core_ml(crate::engine::coreml::Apple, bundle, options);
        }
        Self::on_cpu(bundle, options, EngineStatus::chosen(options.backend, None))
    }

    fn on_cpu(bundle: &Bundle, options: &Options, status: EngineStatus) -> Result<Self> {
        let guard = Guard::new(bundle, options);
        let open_engine = || -> Result<(_, Box<dyn Engine>)> {
            let tables = FileTables::of_bundle(bundle.folder(), bundle.config())?;
            if status.backend == Backend::Native {
                return Ok((tables, Box::new(open_native(bundle, options, &guard)?)));
            }
            let engine =
                GraphEngine::new(bundle.config(), &tables, graph_runner(bundle, options, guard.clone())?)?;
            Ok((tables, Box::new(engine)))
        };
        // Building the tokenizer takes longer than all the rest.
        let (parts, tokenizer) = rayon::join(open_engine, || read_tokenizer(bundle.folder()));
        let (tables, engine) = parts?;
        let tokenizer = tokenizer?;
        let tuned = TunedReadout::of_bundle(bundle.folder(), bundle.config())?;
        guard.admit(is_host_file)?;
        let model = Self::from_parts(
            bundle.config().clone(),
            tokenizer,
            Box::new(tables),
            Box::new(Guarded(engine, guard)),
        );
        Ok(model.of(bundle, tuned, EngineWatch::new(status)).with(options))
    }

    /// With this for Core ML, under [`Backend::Auto`] or [`Backend::CoreMl`]. Not a stable API.
    #[doc(hidden)]
    pub fn on_core_ml(framework: impl Framework, bundle: &Bundle, options: &Options) -> Result<Self> {
        let cache = match options.cache() {
            Err(error) if options.backend == Backend::Auto => {
                return Self::on_cpu(bundle, options, EngineStatus::fallback(None, &error));
            }
            cache => cache?,
        };
        let config = bundle.config();
        let guard = Guard::new(bundle, options);
        let tables = FileTables::of_bundle(bundle.folder(), config)?;
        let tokenizer = read_tokenizer(bundle.folder())?;
        let tuned = TunedReadout::of_bundle(bundle.folder(), config)?;
        guard.admit(is_host_file)?;
        let runner = CoreMlRunner::new(framework, bundle.folder(), bundle.entry().cloned(), &cache, options);
        let native = {
            let (bundle, options, guard) = (bundle.clone(), options.clone(), guard.clone());
            move || open_native(&bundle, &options, &guard)
        };
        let graphs = GraphEngine::new(config, &tables, Box::new(runner))?;
        let engine = CoreMlEngine::new(graphs, SelfTest::new(config, &tokenizer, &tables)?, native, options);
        let status = engine.status.clone();
        let engine = Box::new(Guarded(Box::new(engine), guard));
        Ok(Self::from_parts(config.clone(), tokenizer, Box::new(tables), engine)
            .of(bundle, tuned, status)
            .with(options))
    }

    fn of(mut self, bundle: &Bundle, tuned: Vec<TunedReadout>, status: EngineWatch) -> Self {
        self.tuned = tuned;
        self.warning = bundle.entry().and_then(Entry::failure);
        self.status = status;
        self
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

/// A graph's own files are checked when it is first loaded.
fn is_host_file(path: &str) -> bool {
    !path.contains('/')
}

fn open_native(bundle: &Bundle, options: &Options, guard: &Guard) -> Result<NativeEngine> {
    let weights = Weights::of_bundle(bundle)?;
    for path in weights.paths() {
        bundle.require_listed(&path.strip_prefix(bundle.folder()).unwrap_or(path).to_string_lossy())?;
    }
    guard.admit(|path| path == layout::TENSORS || weights.paths().any(|own| *own == bundle.path(path)))?;
    let products = if options.precision == Precision::Fp32 { Products::Fp32 } else { Products::Int8Weights };
    Ok(NativeEngine::new(bundle.config().clone(), weights, products))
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
    use crate::engine::coreml::Apple;
    let entry = bundle.entry().cloned();
    Ok(Box::new(CoreMlRunner::new(Apple, bundle.folder(), entry, &options.cache()?, options)))
}

#[cfg(not(target_vendor = "apple"))]
fn core_ml(_: &Bundle, _: &Options) -> Result<Box<dyn GraphRunner>> {
    Err(d3pack_base::Error::environment("Core ML exists only on Apple systems")
        .with_hint("use `--backend native`")
        .because(d3pack_base::Fault::CoreMl { graph: None }))
}
