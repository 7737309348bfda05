//! The embedded Python: its packages, its start, and calls into it.

mod installation;
mod interpreter;
mod packages;

use std::path::PathBuf;
use std::sync::OnceLock;

use d3pack_base::{Error, Progress, Result};
use pyo3::prelude::*;

pub use self::installation::{Installation, PROGRAM, VERSION};
pub use self::packages::COREMLTOOLS_VERSION;

/// The folder of `huggingface_hub` and what it needs, which are installed on first use.
pub fn upload_packages(progress: &dyn Progress) -> Result<PathBuf> {
    packages::provide(&packages::UPLOAD, progress)
}

/// Python with d3pack's packages at hand.
pub struct Environment {
    packages: PathBuf,
}

impl Environment {
    /// Finds the packages, installing them on first use.
    pub fn prepare(progress: &dyn Progress) -> Result<Self> {
        Installation::current().check_version()?;
        Ok(Self { packages: packages::provide(&packages::GRAPHS, progress)? })
    }

    /// The folder that holds the packages.
    pub fn packages(&self) -> &std::path::Path {
        &self.packages
    }

    /// What a graph depends on beside its order: the packages and the builders' source.
    pub fn identity(&self) -> String {
        format!("{} {COREMLTOOLS_VERSION} {:?}", self.packages.display(), interpreter::SOURCES)
    }

    /// Runs `work`, starting Python first if need be. An exception becomes an error about `doing`.
    pub fn run<T>(&self, doing: &str, work: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
        static STARTED: OnceLock<Result<()>> = OnceLock::new();
        STARTED.get_or_init(|| interpreter::start(&self.packages)).clone()?;
        Python::attach(|py| {
            work(py).map_err(|cause| {
                let trace = cause.traceback(py).and_then(|trace| trace.format().ok()).unwrap_or_default();
                Error::environment(format!("Python failed while {doing}: {cause}")).with_hint(format!(
                    "this is a fault in d3pack; please report it with the lines below\n{}",
                    trace.trim_end()
                ))
            })
        })
    }
}
