//! The entry, the index and the tensor map.

mod adapter;
mod checksums;
mod entry;
mod index;
mod recipe;
mod tensors;
mod tuning;

pub use adapter::{Adapter, Share, Survival, WorstTensor};
pub use entry::{
    CheckLevel, CheckRecord, Entry, FORMAT_VERSION, FileRecord, MinimumOs, Parent, Role, Source, Toolchain,
    bundle_digest,
};
pub use index::{Index, IndexItem, Publication};
pub use recipe::{Calibration, Layout, Recipe, Weights};
pub use tensors::{Storage, StoredTensor, TensorMap, Transform};
pub use tuning::{Figures, Fit, Fitted, Tuning};

/// What identifies a file's content.
#[cfg(test)]
#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "it stands in for the type of that name in d3pack-base")]
struct FileDigest {
    /// Lowercase hex.
    sha256: String,
    bytes: u64,
}
