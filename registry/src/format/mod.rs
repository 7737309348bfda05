//! The entry, the index and the tensor map, as d3pack's own crates use them. Not a stable API, so they can grow.
//!
//! `release_1.rs` has the supported view of them. It shares the types that hold no recipe or encoding; before
//! changing one of those, copy it there.

mod adapter;
mod entry;
mod index;
mod tensors;

pub use adapter::{Adapter, Share, Survival, WorstTensor};
pub(crate) use entry::listing;
pub use entry::{
    CheckLevel, CheckRecord, Entry, FORMAT_VERSION, FileRecord, Parent, Recipe, Role, Source, Toolchain,
    Weights, bundle_digest,
};
pub use index::{Index, IndexItem, Publication};
pub use tensors::{Storage, StoredTensor, TensorMap, Transform};
