//! The runtime, for `d3pack.load`. Requests and responses cross as JSON text, and pixels as arrays.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{process, thread};

use d3pack_runtime::hosted::{Hosted, Waiting, crashed, no_threads};
use d3pack_runtime::limits::LOCAL_MEDIA;
use d3pack_runtime::{
    Cancellation, Error, ErrorKind, Failure, PixelBuffer, Request, Response, Result, RgbImage, Samples,
};
use numpy::{Element, PyReadonlyArray3};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

/// How often a waiting call looks for Ctrl-C.
const SIGNAL_POLL: Duration = Duration::from_millis(50);

/// A response as JSON, and its warnings.
type Reply = (String, Vec<String>);
type Arrays<'py> = HashMap<String, (Array<'py>, String, u32)>;
type Pictures = HashMap<String, RgbImage>;

/// Requests that are being answered together. Others may use the model between two steps.
#[pyclass(frozen, module = "d3pack._native")]
#[derive(Clone)]
pub struct Queue {
    /// It has the questions of those that have none.
    shared: Option<Arc<Request>>,
    waiting: Arc<Mutex<Waiting>>,
}

#[pymethods]
impl Queue {
    #[new]
    fn new(py: Python, shared: Option<String>) -> PyResult<Self> {
        let shared = shared.map(|text| Request::parse_shared(&text).map(Arc::new)).transpose();
        Ok(Self { shared: shared.map_err(|error| exception(py, &error))?, waiting: Arc::default() })
    }
}

/// An open bundle.
#[pyclass(frozen, module = "d3pack._native")]
pub struct Model {
    #[pyo3(get)]
    name: String,
    #[pyo3(get)]
    warning: Option<String>,
    model: Arc<Hosted>,
    process: u32,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, bundle: PathBuf, settings: String) -> PyResult<Self> {
        py.detach(|| Self::open(bundle, &settings)).map_err(|error| exception(py, &error))
    }

    /// Answers a request in which the keys of `images` stand for those arrays, and gives its warnings.
    /// Each array comes with its channels and its EXIF orientation, and its key is a zero and then its place.
    fn answer(&self, py: Python, request: String, images: Arrays) -> PyResult<Reply> {
        let images = pictures(images);
        self.compute(py, move |model, cancellation| {
            let request = parse(&request, None, &images?)?;
            model.answer(&request.with_cancellation(cancellation)).map(reply)
        })
    }

    /// Adds a request to `queue`, or with none runs all that waits there. Gives a reply or an exception for each that
    /// is now finished, and raises for one that was not added.
    fn advance(
        &self,
        py: Python,
        queue: &Queue,
        request: Option<String>,
        images: Arrays,
    ) -> PyResult<Vec<Py<PyAny>>> {
        let images = pictures(images);
        let Queue { shared, waiting } = queue.clone();
        let finished = self.compute(py, move |model, cancellation| {
            let request = request.map(|text| parse(&text, shared.as_deref(), &images?)).transpose()?;
            let waiting = &mut *waiting.lock().map_err(|_| crashed())?;
            Ok(model.until(&cancellation, |model| {
                let mut queue = model.resume(std::mem::take(waiting));
                match request {
                    Some(request) => queue.push(&request.with_cancellation(cancellation.clone())),
                    None => queue.flush(),
                }
                let finished = Vec::from_iter(std::iter::from_fn(|| queue.pop()));
                *waiting = queue.set_aside();
                finished
            }))
        })?;
        let outcome = |finished: Result<Response, Failure>| match finished {
            Ok(response) => reply(response).into_py_any(py),
            Err(failure) => exception(py, &failure.into_error()).into_py_any(py),
        };
        finished.into_iter().map(outcome).collect()
    }

    fn engine(&self) -> String {
        self.model.engine()
    }

    fn preload(&self, py: Python) -> PyResult<()> {
        self.compute(py, |model, cancellation| model.until(&cancellation, d3pack_runtime::Model::preload))
    }
}

impl Model {
    fn open(bundle: PathBuf, settings: &str) -> Result<Self> {
        let model = Arc::new(Hosted::open(&bundle, settings)?);
        let (name, warning) =
            model.run(|model| Ok((model.config().model_name.clone(), model.warning().map(String::from))))?;
        Ok(Self { name, warning, model, process: process::id() })
    }

    /// Runs `work` on another thread, so that this one sees Ctrl-C and can cancel it.
    fn compute<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&mut d3pack_runtime::Model, Cancellation) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        if process::id() != self.process {
            let error = Error::environment("this model was loaded before the process forked")
                .with_hint("call `d3pack.load` in the process that uses the model");
            return Err(exception(py, &error));
        }
        let model = self.model.clone();
        let cancellation = Cancellation::default();
        let (sender, mut receiver) = mpsc::channel();
        let watched = cancellation.clone();
        // After a panic nothing is sent.
        let worker = thread::Builder::new()
            .spawn(move || sender.send(model.run(|model| work(model, watched))).is_ok());
        worker.map_err(|cause| exception(py, &no_threads(cause)))?;
        loop {
            let receiver = &mut receiver;
            match py.detach(move || receiver.recv_timeout(SIGNAL_POLL)) {
                Ok(outcome) => return outcome.map_err(|error| exception(py, &error)),
                Err(RecvTimeoutError::Timeout) => {
                    py.check_signals().inspect_err(|_| cancellation.cancel())?
                }
                Err(RecvTimeoutError::Disconnected) => return Err(exception(py, &crashed())),
            }
        }
    }
}

fn parse(request: &str, shared: Option<&Request>, images: &Pictures) -> Result<Request> {
    Ok(Request::parse_with(request, shared)?.with_decoded_images(|name| images.get(name).cloned()))
}

fn reply(response: Response) -> Reply {
    (serde_json::to_string(&response).expect("a response has only string keys"), response.warnings)
}

/// The pixels are copied at once, since other Python threads may change them when this one lets go.
fn pictures(arrays: Arrays) -> Result<Pictures> {
    let copy = |(name, (array, channels, orientation)): (String, (Array, String, u32))| {
        let image = match array {
            Array::U8(array) => picture(&array, |samples| Samples::U8(samples), &channels, orientation),
            Array::U16(array) => picture(&array, |samples| Samples::U16(samples), &channels, orientation),
        };
        image.map_err(|error| error.at(name.trim_start_matches('\0'))).map(|image| (name, image))
    };
    arrays.into_iter().map(copy).collect()
}

/// Height x width x channels.
#[derive(FromPyObject)]
enum Array<'py> {
    U8(PyReadonlyArray3<'py, u8>),
    U16(PyReadonlyArray3<'py, u16>),
}

fn picture<S: Element + Copy>(
    array: &PyReadonlyArray3<S>,
    wrap: impl Fn(&[S]) -> Samples,
    channels: &str,
    orientation: u32,
) -> Result<RgbImage> {
    let view = array.as_array();
    let (height, width, _) = view.dim();
    // A view may be far larger than the memory behind it.
    let limit = LOCAL_MEDIA.image_pixels;
    if height.saturating_mul(width) as u64 > limit {
        let message = format!("{width}x{height} is over the limit of {limit} pixels");
        return Err(Error::input(message).with_hint("scale it down"));
    }
    let samples = view.as_slice().map_or_else(|| view.iter().copied().collect(), Cow::Borrowed);
    let buffer = PixelBuffer::new(wrap(&samples), width, height, channels).with_orientation(orientation);
    // The layout has been checked in Python, which leaves only an alpha of zero to go wrong.
    buffer.to_image().map_err(|error| {
        error
            .with_hint("if that channel is padding, give `array[..., :-1]`, or a Pillow image in RGB or RGBX")
    })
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
