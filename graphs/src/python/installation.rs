//! Which Python builds the graphs: the one that the program was linked to, or the one that loaded the wheel.

use std::path::PathBuf;
use std::sync::OnceLock;

use d3pack_base::{Error, Result};
use pyo3::prelude::*;

/// The version that this build is linked to, such as `3.11`. The wheel is linked to none.
pub const VERSION: &str = env!("D3PACK_PYTHON_VERSION");
/// That version's program.
pub const PROGRAM: &str = env!("D3PACK_PYTHON_PROGRAM");

/// Those for which coremltools and the locked packages have wheels.
const SUPPORTED: [&str; 4] = ["3.10", "3.11", "3.12", "3.13"];

static CURRENT: OnceLock<Installation> = OnceLock::new();

/// A Python on this machine.
pub struct Installation {
    /// Such as `3.11`.
    pub version: String,
    /// What starts it.
    pub program: PathBuf,
    /// Whether it was running before d3pack was.
    pub(super) is_adopted: bool,
}

impl Installation {
    /// The one that this process uses.
    pub fn current() -> &'static Self {
        CURRENT.get_or_init(|| Self { version: VERSION.into(), program: PROGRAM.into(), is_adopted: false })
    }

    /// Uses the running interpreter. d3pack changes its streams, path and modules, so it must be there for
    /// nothing else, and have been started with `-I -S` to keep other packages from hiding the locked ones.
    pub fn adopt(py: Python) -> PyResult<()> {
        let found = py.version_info();
        let program = py.import("sys")?.getattr("executable")?.extract()?;
        let version = format!("{}.{}", found.major, found.minor);
        CURRENT.get_or_init(|| Self { version, program, is_adopted: true });
        Ok(())
    }

    pub(super) fn check_version(&self) -> Result<()> {
        if SUPPORTED.contains(&self.version.as_str()) {
            return Ok(());
        }
        let version = &self.version;
        let supported = SUPPORTED.join(", ");
        let remedy = if self.is_adopted {
            "install it again with a supported Python, as with `uv tool install --python 3.13`"
        } else {
            "build it again with PYO3_PYTHON set to a supported Python"
        };
        Err(Error::environment(format!(
            "d3pack has Python {version}, but converting needs one of {supported}"
        ))
        .with_hint(remedy))
    }
}
