//! Errors, hashing and progress reporting shared by the d3pack crates.

pub mod checked;
pub mod decode;
mod error;
mod fault;
pub mod files;
mod gap;
pub mod hash;
pub mod jobs;
mod progress;
pub mod text;

pub use error::{Error, ErrorKind, IoContext, Result};
pub use fault::Fault;
pub use gap::Gap;
pub use progress::{Progress, Silent};

/// The style of every page that d3pack writes, in light and dark.
pub const PAGE_STYLE: &str = include_str!("page.css");
