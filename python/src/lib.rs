//! `d3pack._native`, the wheel's extension. `d3pack/_native.pyi` has its types.

mod model;

use std::ffi::OsString;
use std::path::PathBuf;
use std::{panic, process};

use d3pack_graphs::python::Installation;
use pyo3::prelude::*;

/// What a Rust program ends with when it panics. Python's 1 would read as a failed check.
const PANICKED: i32 = 101;

/// Runs `d3pack` in this interpreter, with `d3run` from the folder `programs`, and ends the process.
#[pyfunction]
fn run_command(py: Python, programs: PathBuf, arguments: Vec<OsString>) -> PyResult<()> {
    Installation::adopt(py)?;
    d3pack_terminal::installed::set_folder(programs);
    let words = ["d3pack".into()].into_iter().chain(arguments);
    // Other threads build graphs, so this one lets go of the interpreter.
    py.detach(|| process::exit(panic::catch_unwind(|| d3pack::run(words)).map_or(PANICKED, i32::from)))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<model::Model>()?;
    module.add_class::<model::Queue>()?;
    module.add_function(wrap_pyfunction!(run_command, module)?)
}
