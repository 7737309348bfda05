//! A bundle's files, wherever they are kept, compared with its entry. No model runs here.

mod contents;
pub mod entry;
mod finding;
mod folder;
pub mod listing;
pub mod memory;
pub mod parent;

pub use contents::{
    COMPILED, Contents, DAMAGED_HINT, GIT_PATHS, compiled_graph, is_compiled, is_finders, is_outside_entry,
    scan_blocks,
};
pub use finding::{Cause, Finding, require_none};
pub use folder::Folder;
