//! The entry, the index and the tensor map, as d3pack's own crates use them. Not a stable API, so they can grow.
//!
//! `release_1.rs` has the supported view of them. It shares the types that hold no recipe or encoding; before
//! changing one of those, copy it there.

mod adapter;
mod config;
mod entry;
mod index;
mod recipe;
mod tensors;

pub use adapter::{Adapter, Share, Survival, WorstTensor};
pub use config::{Config, Layout};
pub(crate) use entry::listing;
pub use entry::{
    CheckLevel, CheckRecord, Entry, FORMAT_VERSION, FileRecord, Parent, Role, Source, Toolchain,
    bundle_digest,
};
pub use index::{Index, IndexItem, Publication};
pub use recipe::{Calibration, Recipe, Weights};
pub use tensors::{Storage, StoredTensor, TensorMap, Transform};

/// What identifies a file's content.
#[cfg(test)]
#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "it stands in for the type of that name in d3pack-base")]
struct FileDigest {
    /// Lowercase hex.
    sha256: String,
    bytes: u64,
}
