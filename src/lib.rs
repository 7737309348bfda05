//! Converts Decision 3.0 (d3) models to reproducible, verified Core ML bundles: one function per command.

mod adapted;
pub mod cli;
mod convert;
mod demo;
pub mod distribute;
mod jobs;
mod list;
mod model_files;
mod preview;
pub mod rebuild;
mod source;
pub mod study;

pub use convert::{Conversion, Converted, convert};
pub use list::{Listed, list};
pub use preview::{Preview, preview};
pub use source::Origin;

/// The platform that this build, and so the `d3run` beside it, runs on.
pub const TARGET: &str = env!("D3PACK_TARGET");

/// The text graphs' lengths when none are asked for.
pub const DEFAULT_BUCKETS: &str = "1536,4096";
/// The vision graphs' patch counts when none are asked for. The last takes upstream's largest image.
pub const DEFAULT_PATCHES: &str = "1024,4096,6400";
