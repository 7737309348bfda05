//! Records which Python this build embeds, so that the same one is started at run time.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=PYO3_BUILD_EXTENSION_MODULE");
    pyo3_build_config::use_pyo3_cfgs();
    // The wheel runs in whichever Python loads it, and must hold no path of the machine that built it.
    if env::var_os("PYO3_BUILD_EXTENSION_MODULE").is_some() {
        for name in ["PROGRAM", "HOME", "VERSION"] {
            println!("cargo::rustc-env=D3PACK_PYTHON_{name}=");
        }
        return;
    }
    let config = pyo3_build_config::get();
    // A virtual environment may be gone by the time d3pack runs; the installation behind it stays.
    let script = "import os, sys; print(os.path.realpath(sys.executable)); print(sys.base_prefix)";
    let answer = config.run_python_script(script).expect("the Python that PyO3 chose can be run");
    let mut lines = answer.lines();
    println!("cargo::rustc-env=D3PACK_PYTHON_PROGRAM={}", lines.next().unwrap_or_default());
    println!("cargo::rustc-env=D3PACK_PYTHON_HOME={}", lines.next().unwrap_or_default());
    println!("cargo::rustc-env=D3PACK_PYTHON_VERSION={}", config.version());
    println!("cargo::metadata=lib_dir={}", config.lib_dir().unwrap_or_default());
    pyo3_build_config::add_libpython_rpath_link_args();
}
