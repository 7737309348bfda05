//! The checks that run no model, and the reading of a bundle's files wherever they are kept.

mod contents;
pub mod entry;
mod folder;
pub mod listing;
pub mod memory;
pub(crate) mod packages;
mod parent;

pub use contents::{
    COMPILED, Contents, DAMAGED_HINT, compiled_graph, is_finders, is_outside_entry, scan_blocks,
};
pub use folder::Folder;
