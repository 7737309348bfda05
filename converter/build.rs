//! Records which Python this build embeds, so that the same one is started at run time.

fn main() {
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
    println!("cargo::rerun-if-changed=build.rs");
}
