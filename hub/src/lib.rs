//! A Hugging Face Hub client that shares the standard cache.
//!
//! [`Hub::snapshot`] fixes a repository at one commit, and [`Snapshot::fetch`] brings a file of it into the
//! cache that `huggingface_hub` uses. Every file is hashed on every fetch, cached or not.

mod cache;
mod download;
mod entry;
mod fetch;
mod http;
mod listing;
mod names;
mod refusal;
mod remote;
mod retry;
mod settings;
mod snapshot;

pub use fetch::Fetched;
pub use settings::Settings;
pub use snapshot::{Hub, RemoteFile, Snapshot};
