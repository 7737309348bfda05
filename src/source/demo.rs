//! The toy checkpoint inside the binary.

use std::fs;

use d3pack_base::{IoContext, Result};
use d3pack_packager::staging::Staging;

pub const SIZE: &str = "demo";
pub const NAME: &str = "d3-demo";

macro_rules! embedded {
    ($($file:literal),*) => { [$(($file, include_bytes!(concat!("../../demo/checkpoint/", $file)))),*] };
}

const FILES: [(&str, &[u8]); 6] = embedded![
    "config.json",
    "decision_config.json",
    "model.safetensors",
    "readout.safetensors",
    "tokenizer.json",
    "tokenizer_config.json"
];

/// Whether `size` is `demo` or `d3-demo`, in any case.
pub fn is_named(size: &str) -> bool {
    [SIZE, NAME].iter().any(|name| size.trim().eq_ignore_ascii_case(name))
}

/// The checkpoint as a temporary folder, so that it takes the same path as any other.
pub fn unpack() -> Result<Staging> {
    let folder = Staging::scratch(&std::env::temp_dir())?;
    for (name, bytes) in FILES {
        let path = folder.path().join(name);
        fs::write(&path, bytes).writing(&path)?;
    }
    Ok(folder)
}
