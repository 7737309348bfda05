//! The `d3pack` program, which converts Decision 3.0 (d3) models to reproducible, verified Core ML bundles.

mod caches;
mod commands;
mod conversion;
mod place;
mod source;
mod tuner;

pub use commands::{main, run};

/// The platform that this build, and so the `d3run` beside it, runs on.
pub const TARGET: &str = env!("D3PACK_TARGET");
