//! The runtime, for `d3pack.load`. Requests and responses cross as JSON text, and pixels as arrays.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{process, thread};

use d3pack_runtime::limits::LOCAL_MEDIA;
use d3pack_runtime::{
    Backend, ComputeUnits, Confidence, Error, ErrorKind, Options, Precision, Request, Result, RgbImage,
};
use numpy::PyReadonlyArray3;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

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

/// How often a waiting call looks for Ctrl-C.
const SIGNAL_POLL: Duration = Duration::from_millis(50);

/// The keyword arguments of `d3pack.load`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    backend: String,
    precision: String,
    compute_units: String,
    memory_budget: Option<u64>,
    confidence: String,
    permutation_averaging: bool,
    file_check: bool,
    max_pixels: Option<usize>,
    threads: Option<usize>,
}

/// An open bundle.
#[pyclass(frozen, module = "d3pack._native")]
pub struct Model {
    #[pyo3(get)]
    name: String,
    #[pyo3(get)]
    warning: Option<String>,
    model: Arc<Mutex<d3pack_runtime::Model>>,
    /// Its own, because rayon's global pool would be dead in every forked child.
    pool: Arc<ThreadPool>,
    process: u32,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, bundle: PathBuf, settings: Settings) -> PyResult<Self> {
        py.detach(|| Self::open(bundle, &settings)).map_err(|error| exception(py, &error))
    }

    /// Answers a request in which the keys of `images` stand for those arrays, and gives its warnings.
    fn answer(
        &self,
        py: Python,
        request: String,
        images: HashMap<String, PyReadonlyArray3<u8>>,
    ) -> PyResult<(String, Vec<String>)> {
        // The pixels are copied now, since other Python threads may change them once this one lets go.
        let copy = |(name, array): (String, PyReadonlyArray3<u8>)| {
            let view = array.as_array();
            let (height, width, _) = view.dim();
            // A view may be far larger than the memory behind it.
            if height.saturating_mul(width) as u64 > LOCAL_MEDIA.image_pixels {
                let limit = LOCAL_MEDIA.image_pixels;
                let message = format!("an image is {width}x{height}, over the limit of {limit} pixels");
                return Err(Error::input(message).with_hint("scale it down"));
            }
            let pixels = view.as_slice().map_or_else(|| view.iter().copied().collect(), <[u8]>::to_vec);
            Ok((name, RgbImage::new(width, height, pixels)?))
        };
        let images: Result<HashMap<_, _>> = images.into_iter().map(copy).collect();
        self.compute(py, move |model| {
            let images = images?;
            let request = Request::parse(&request)?.with_decoded_images(|name| images.get(name).cloned());
            let response = model.answer(&request)?;
            Ok((
                serde_json::to_string(&response).expect("a response has only string keys"),
                response.warnings,
            ))
        })
    }

    fn preload(&self, py: Python) -> PyResult<()> {
        self.compute(py, d3pack_runtime::Model::preload)
    }
}

impl Model {
    fn open(bundle: PathBuf, settings: &Settings) -> Result<Self> {
        let mut options = Options::default();
        options.backend = choose("backend", &settings.backend, &BACKENDS)?;
        options.precision = choose("precision", &settings.precision, &PRECISIONS)?;
        options.compute_units = choose("compute_units", &settings.compute_units, &COMPUTE_UNITS)?;
        options.memory_budget = settings.memory_budget;
        options.skip_file_check = !settings.file_check;
        let confidence = choose("confidence", &settings.confidence, &CONFIDENCES)?;
        let pool = ThreadPoolBuilder::new().num_threads(settings.threads.unwrap_or(0)).build();
        let pool = pool.map_err(no_threads)?;
        // Graphs are read when first needed, and the caller may have changed folder by then.
        let bundle = std::path::absolute(&bundle).unwrap_or(bundle);
        let mut model = pool.install(|| d3pack_runtime::Model::open(&bundle, &options))?;
        model.set_confidence(confidence);
        model.set_permutation_averaging(settings.permutation_averaging);
        settings.max_pixels.into_iter().for_each(|pixels| model.set_max_pixels(pixels));
        let (name, warning) = (model.config().model_name.clone(), model.warning().map(String::from));
        Ok(Self {
            name,
            warning,
            model: Arc::new(Mutex::new(model)),
            pool: Arc::new(pool),
            process: process::id(),
        })
    }

    /// Runs `work` on another thread, so that Ctrl-C ends the wait. The work itself goes on to its end.
    fn compute<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&mut d3pack_runtime::Model) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        if process::id() != self.process {
            let error = Error::environment("this model was loaded before the process forked")
                .with_hint("call `d3pack.load` in the process that uses the model");
            return Err(exception(py, &error));
        }
        let (model, pool, (sender, mut receiver)) = (self.model.clone(), self.pool.clone(), mpsc::channel());
        let worker = thread::Builder::new().spawn(move || {
            // After a panic the lock is poisoned, and nothing is sent.
            if let Ok(mut guard) = model.lock() {
                let model = &mut *guard;
                let _ = sender.send(pool.install(|| work(model)));
            }
        });
        worker.map_err(|cause| exception(py, &no_threads(cause)))?;
        loop {
            let receiver = &mut receiver;
            match py.detach(move || receiver.recv_timeout(SIGNAL_POLL)) {
                Ok(outcome) => return outcome.map_err(|error| exception(py, &error)),
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => {
                    let error = Error::environment("the model has crashed")
                        .with_hint("this is a fault in d3pack; please report it, and load the model again");
                    return Err(exception(py, &error));
                }
            }
        }
    }
}

fn choose<T: Copy>(setting: &str, given: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|(name, _)| *name == given).map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Error::input(format!("`{setting}` is {given:?}"))
            .with_hint(format!("use one of {}", names.join(", ")))
    })
}

fn no_threads(cause: impl std::fmt::Display) -> Error {
    Error::environment(format!("cannot start threads: {cause}")).with_hint("lower `threads`")
}

fn exception(py: Python, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Input => "InputError",
        ErrorKind::Environment => "MachineError",
        _ => "Error",
    };
    let made = py
        .import("d3pack._errors")
        .and_then(|all| all.call_method1(class, (error.to_string(), error.hint())));
    made.map_or_else(|failure| failure, PyErr::from_value)
}
