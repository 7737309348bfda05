//! Starting the interpreter, cut off from the user's Python settings, and loading the graph builders into it.

use std::ffi::CString;
use std::path::Path;

use d3pack_base::{Error, Result};
use pyo3::prelude::*;
use pyo3::types::PyModule;

use super::installation::Installation;
use super::packages::COREMLTOOLS_VERSION;

macro_rules! sources {
    ($($module:literal),*) => {
        [$((concat!("d3pack_graphs.", $module), include_str!(concat!("../../../python/d3pack_graphs/", $module, ".py")))),*]
    };
}

/// Each after the modules that it imports.
pub const SOURCES: [(&str, &str); 9] =
    sources!["export", "builder", "attention", "masks", "branches", "delta", "text", "vision", "program"];

pub fn start(packages: &Path) -> Result<()> {
    if !Installation::current().is_adopted {
        initialise()?;
    }
    let broken = |cause: String| {
        Error::environment(format!("cannot use the Python packages in `{}`: {cause}", packages.display()))
            .with_hint("unset D3PACK_PYTHON_ENV if it is set; otherwise delete that folder, and d3pack installs it again")
    };
    Python::attach(|py| {
        let version = import_coremltools(py, packages).map_err(|cause| broken(cause.to_string()))?;
        if version != COREMLTOOLS_VERSION {
            return Err(broken(format!("they have coremltools {version}, not {COREMLTOOLS_VERSION}")));
        }
        load_builders(py).map_err(|cause| broken(cause.to_string()))
    })
}

/// The stable ABI, which the wheel is built for, cannot configure an interpreter.
#[cfg(Py_LIMITED_API)]
fn initialise() -> Result<()> {
    Err(Error::environment("this build of d3pack cannot start a Python of its own")
        .with_hint("build it again without PyO3's `abi3` settings, or install the wheel"))
}

#[cfg(not(Py_LIMITED_API))]
fn initialise() -> Result<()> {
    use std::ffi::CStr;
    use std::mem::MaybeUninit;

    use pyo3::ffi;

    const HOME: &str = env!("D3PACK_PYTHON_HOME");
    let home = c_string(HOME);
    let program = c_string(super::installation::PROGRAM);
    // SAFETY: this follows CPython's documented start-up sequence, once per process, and each config is
    // initialised by CPython before it is used. PyO3 has no safe way to give the home or to isolate.
    let status = unsafe {
        let mut early = MaybeUninit::uninit();
        ffi::PyPreConfig_InitIsolatedConfig(early.as_mut_ptr());
        early.assume_init_mut().utf8_mode = 1;
        ffi::Py_PreInitialize(early.as_ptr());
        let mut storage = MaybeUninit::uninit();
        let config = storage.as_mut_ptr();
        ffi::PyConfig_InitIsolatedConfig(config);
        (*config).site_import = 0;
        ffi::PyConfig_SetBytesString(config, &raw mut (*config).home, home.as_ptr());
        ffi::PyConfig_SetBytesString(config, &raw mut (*config).executable, program.as_ptr());
        let status = ffi::Py_InitializeFromConfig(config);
        ffi::PyConfig_Clear(config);
        if ffi::PyStatus_Exception(status) == 0 {
            ffi::PyEval_SaveThread();
            return Ok(());
        }
        if status.err_msg.is_null() { c"no reason given" } else { CStr::from_ptr(status.err_msg) }
    };
    Err(Error::environment(format!("cannot start the Python in `{HOME}`: {}", status.to_string_lossy()))
        .with_hint("restore that Python, or build d3pack again"))
}

fn import_coremltools(py: Python, packages: &Path) -> PyResult<String> {
    let sys = py.import("sys")?;
    // On Linux, coremltools warns at length about Apple's missing libraries.
    let nowhere = py.import("io")?.call_method1("open", ("/dev/null", "w"))?;
    sys.setattr("stdout", &nowhere)?;
    sys.setattr("stderr", &nowhere)?;
    sys.getattr("path")?.call_method1("append", (packages.as_os_str(),))?;
    let lean = c_string(include_str!("../../../python/d3pack_graphs/lean.py"));
    PyModule::from_code(py, &lean, c"d3pack_graphs/lean.py", c"d3pack_lean")?.call_method0("prepare")?;
    py.import("coremltools")?.getattr("__version__")?.extract()
}

fn load_builders(py: Python) -> PyResult<()> {
    let package = PyModule::from_code(py, c"__path__ = []", c"d3pack_graphs/__init__.py", c"d3pack_graphs")?;
    for (name, source) in SOURCES {
        let file = c_string(&format!("{}.py", name.replace('.', "/")));
        let module = PyModule::from_code(py, &c_string(source), &file, &c_string(name))?;
        package.setattr(name.trim_start_matches("d3pack_graphs."), module)?;
    }
    Ok(())
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("embedded sources and paths hold no zero byte")
}
