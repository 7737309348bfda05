//! A model as other languages hold it: set up from JSON, shared between threads, and with threads of its own.

use std::path::Path;
use std::sync::Mutex;

use d3pack_base::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde::Deserialize;
use serde_json::{Map, Value};

pub use crate::answer::queue::Waiting;
use crate::{EngineWatch, Model, Options};

/// An open bundle. Its callers take turns.
pub struct Hosted {
    model: Mutex<Model>,
    engine: EngineWatch,
    /// Its own, because rayon's global pool would be dead in every forked child.
    pool: ThreadPool,
}

impl Hosted {
    /// `settings` is a JSON object of [`Options`] and `threads`. One that is absent or null has its default.
    pub fn open(bundle: &Path, settings: &str) -> Result<Self> {
        let (options, threads) = parse(settings)?;
        // Parsing recurses, and expects a main thread's stack.
        let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(8 << 20);
        let pool = pool.build().map_err(no_threads)?;
        // Graphs are read when first needed, and the caller may have changed folder by then.
        let bundle = std::path::absolute(bundle).unwrap_or_else(|_| bundle.into());
        let model = pool.install(|| Model::open(&bundle, &options))?;
        Ok(Self { engine: model.watch_engine(), model: Mutex::new(model), pool })
    }

    /// Which engine answers, as JSON. It does not wait for the model.
    pub fn engine(&self) -> String {
        serde_json::json!(self.engine.get()).to_string()
    }

    /// Waits for the model, and runs `work` on the model's own threads.
    pub fn run<T: Send>(&self, work: impl FnOnce(&mut Model) -> Result<T> + Send) -> Result<T> {
        let model = &mut *self.model.lock().map_err(|_| crashed())?;
        self.pool.install(|| work(model))
    }
}

fn parse(settings: &str) -> Result<(Options, usize)> {
    let unusable = |cause: String| {
        Error::input(format!("the options cannot be used: {cause}")).with_hint("give a JSON object of them")
    };
    let mut settings: Map<String, Value> =
        serde_json::from_str(settings).map_err(|cause| unusable(cause.to_string()))?;
    settings.retain(|_, value| !value.is_null());
    let threads = usize::deserialize(settings.remove("threads").unwrap_or(0.into()));
    let threads = threads.map_err(|cause| unusable(format!("threads: {cause}")))?;
    let options = serde_path_to_error::deserialize(settings).map_err(|cause| unusable(cause.to_string()))?;
    Ok((options, threads))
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
