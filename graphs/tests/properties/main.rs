//! Seeded property tests, whose expected values come from the embedded Python. `tests/fuzz/README.md` describes longer runs.

mod blobs;
mod operations;
mod prompt_json;
mod quantiser;

use std::ffi::CString;
use std::sync::{LazyLock, Mutex, PoisonError};

use d3pack_base::Silent;
use d3pack_graphs::python::Environment;
use pyo3::prelude::*;

static PYTHON: LazyLock<Mutex<Environment>> = LazyLock::new(|| {
    // SAFETY: until Python starts, which is after this, the process reads its environment only through std's lock.
    unsafe { std::env::set_var("D3PACK_CACHE", d3pack_testkit::cli::cache_dir()) };
    Mutex::new(Environment::prepare(&Silent).unwrap())
});

/// One at a time, since the MIL builder keeps global state.
fn python<T>(work: impl FnOnce(Python) -> PyResult<T>) -> T {
    let environment = PYTHON.lock().unwrap_or_else(PoisonError::into_inner);
    environment.run("testing", work).unwrap_or_else(|error| panic!("{error}\n{}", error.hint().unwrap_or("")))
}

/// Loads `source` as the module `name`.
fn module(name: &str, source: &str) -> Py<PyModule> {
    let [source, file, name] = [source, &format!("{name}.py"), name].map(|text| CString::new(text).unwrap());
    python(|py| Ok(PyModule::from_code(py, &source, &file, &name)?.unbind()))
}
