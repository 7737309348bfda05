//! The checks that run no model, and the reading of a bundle's files wherever they are kept.

mod contents;
mod described;
pub mod entry;
mod folder;
pub mod listing;
pub mod memory;
pub(crate) mod packages;
pub mod parent;

pub use contents::{
    COMPILED, Contents, DAMAGED_HINT, GIT_PATHS, compiled_graph, is_compiled, is_finders, is_outside_entry,
    scan_blocks,
};
pub use described::checked_entry;
pub use folder::Folder;
