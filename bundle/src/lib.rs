//! An opened [`Bundle`], and a bundle's files, wherever they are kept, compared with its entry. No model runs here.

mod contents;
pub mod entry;
mod finding;
mod folder;
pub mod listing;
pub mod memory;
mod opened;
pub mod parent;

pub use contents::{
    COMPILED, Contents, DAMAGED_HINT, GIT_PATHS, compiled_graph, is_compiled, is_finders, is_outside_entry,
    scan_blocks,
};
pub use finding::{Cause, Finding, require_none};
pub use folder::Folder;
pub use opened::{Bundle, FILE_CHECK_HINT, FileCheck, changed_file, model_files};
