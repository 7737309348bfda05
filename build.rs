//! Points `d3pack` at the libpython that it was built for, and records the target for the bundled `d3run`.

use std::env;

fn main() {
    // Without this, a build against a pyenv Python would silently load the system's library. d3run links none.
    if let Some(folder) = env::var("DEP_D3PACK_PYTHON_LIB_DIR").ok().filter(|folder| !folder.is_empty()) {
        println!("cargo::rustc-link-arg-bin=d3pack=-Wl,-rpath,{folder}");
        println!("cargo::rustc-link-arg-tests=-Wl,-rpath,{folder}");
    }
    println!("cargo::rustc-env=D3PACK_TARGET={}", env::var("TARGET").expect("cargo sets the target"));
    println!("cargo::rerun-if-changed=build.rs");
}
