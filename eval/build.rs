//! Names this build by the sources that an answer depends on, so that no other build's kept result is reused.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

const SOURCES: [&str; 10] = [
    "Cargo.lock",
    "base/src",
    "bundle/src",
    "checkpoint/src",
    "eval/src",
    "kernels/src",
    "mil/src",
    "quantise/src",
    "registry/src",
    "runtime/src",
];

fn main() -> std::io::Result<()> {
    let mut hasher = DefaultHasher::new();
    std::env::var_os("TARGET").hash(&mut hasher);
    for source in SOURCES.map(|source| Path::new("..").join(source)) {
        println!("cargo::rerun-if-changed={}", source.display());
        for file in walkdir::WalkDir::new(source).sort_by_file_name() {
            let file = file?;
            if file.file_type().is_file() {
                std::fs::read(file.path())?.hash(&mut hasher);
            }
        }
    }
    println!("cargo::rustc-env=D3PACK_BUILD={:016x}", hasher.finish());
    Ok(())
}
