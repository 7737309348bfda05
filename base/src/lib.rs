//! Errors, hashing and progress reporting shared by the d3pack crates.

mod error;
pub mod files;
pub mod hash;
pub mod jobs;
mod progress;
pub mod text;

pub use error::{Error, ErrorKind, IoContext, Result};
pub use progress::{Progress, Silent};
