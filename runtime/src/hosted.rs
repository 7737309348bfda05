//! A model as other languages hold it: set up from JSON, shared between threads, and with threads of its own.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use d3pack_base::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde::Deserialize;

use crate::{Backend, ComputeUnits, Confidence, Model, Options, Precision};

const BACKENDS: [(&str, Backend); 4] = [
    ("auto", Backend::Auto),
    ("coreml", Backend::CoreMl),
    ("mil", Backend::Mil),
    ("native", Backend::Native),
];
const PRECISIONS: [(&str, Precision); 2] = [("fp16", Precision::Fp16), ("fp32", Precision::Fp32)];
const COMPUTE_UNITS: [(&str, ComputeUnits); 4] = [
    ("cpu-and-gpu", ComputeUnits::CpuAndGpu),
    ("cpu", ComputeUnits::Cpu),
    ("cpu-and-neural-engine", ComputeUnits::CpuAndNeuralEngine),
    ("all", ComputeUnits::All),
];
const CONFIDENCES: [(&str, Confidence); 2] =
    [("entropy", Confidence::Entropy), ("router", Confidence::Router)];

/// `d3run ask`'s flags. One that is absent or null has that flag's default.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    backend: Option<String>,
    precision: Option<String>,
    compute_units: Option<String>,
    memory_budget: Option<u64>,
    confidence: Option<String>,
    permutation_averaging: Option<bool>,
    file_check: Option<bool>,
    max_pixels: Option<usize>,
    threads: Option<usize>,
    cache_folder: Option<PathBuf>,
}

/// An open bundle. Its callers take turns.
pub struct Hosted {
    model: Mutex<Model>,
    /// Its own, because rayon's global pool would be dead in every forked child.
    pool: ThreadPool,
}

impl Hosted {
    /// `settings` is a JSON object.
    pub fn open(bundle: &Path, settings: &str) -> Result<Self> {
        let settings: Settings = serde_json::from_str(settings).map_err(|cause| {
            Error::input(format!("the options cannot be used: {cause}"))
                .with_hint("give a JSON object of them")
        })?;
        let options = Options {
            backend: choose("backend", settings.backend, &BACKENDS)?,
            precision: choose("precision", settings.precision, &PRECISIONS)?,
            compute_units: choose("compute_units", settings.compute_units, &COMPUTE_UNITS)?,
            memory_budget: settings.memory_budget,
            skip_file_check: settings.file_check == Some(false),
            cache_folder: settings.cache_folder,
        };
        let confidence = choose("confidence", settings.confidence, &CONFIDENCES)?;
        // Parsing recurses, and expects a main thread's stack.
        let pool = ThreadPoolBuilder::new().num_threads(settings.threads.unwrap_or(0)).stack_size(8 << 20);
        let pool = pool.build().map_err(no_threads)?;
        // Graphs are read when first needed, and the caller may have changed folder by then.
        let bundle = std::path::absolute(bundle).unwrap_or_else(|_| bundle.into());
        let mut model = pool.install(|| Model::open(&bundle, &options))?;
        model.set_confidence(confidence);
        model.set_permutation_averaging(settings.permutation_averaging == Some(true));
        settings.max_pixels.into_iter().for_each(|pixels| model.set_max_pixels(pixels));
        Ok(Self { model: Mutex::new(model), pool })
    }

    /// Waits for the model, and runs `work` on the model's own threads.
    pub fn run<T: Send>(&self, work: impl FnOnce(&mut Model) -> Result<T> + Send) -> Result<T> {
        let model = &mut *self.model.lock().map_err(|_| crashed())?;
        self.pool.install(|| work(model))
    }
}

/// The first choice is the default.
fn choose<T: Copy>(setting: &str, given: Option<String>, choices: &[(&str, T)]) -> Result<T> {
    let given = given.as_deref().unwrap_or(choices[0].0);
    choices.iter().find(|(name, _)| *name == given).map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Error::input(format!("`{setting}` is {given:?}"))
            .with_hint(format!("use one of {}", names.join(", ")))
    })
}

/// For a thread that could not be started.
pub fn no_threads(cause: impl std::fmt::Display) -> Error {
    Error::environment(format!("cannot start threads: {cause}")).with_hint("lower `threads`")
}

/// What a panic becomes.
pub fn crashed() -> Error {
    Error::environment("the model has crashed")
        .with_hint("this is a fault in d3pack; please report it, and load the model again")
}
