//! A Hugging Face Hub client that shares the standard cache.
//!
//! [`Hub::snapshot`] fixes a repository at one commit, and [`Snapshot::fetch`] brings a file of it into the
//! cache that `huggingface_hub` uses. Every file is hashed on every fetch, cached or not. [`Snapshot::read`],
//! [`Snapshot::download_to`], [`Snapshot::stream`] and [`Snapshot::ranges`] leave no copy there.
//! [`Hub::commit`] publishes files, and [`Hub::clear`] removes what this crate put in the cache.

mod cache;
mod direct;
mod download;
mod entry;
mod fetch;
mod http;
mod listing;
mod names;
mod owned;
mod ranges;
mod refusal;
mod remote;
mod retry;
mod settings;
mod snapshot;
mod upload;
mod visibility;
mod wait;

pub use download::blame_network;
pub use fetch::Fetched;
pub use owned::CachedRepo;
pub use ranges::RangeReader;
pub use settings::Settings;
pub use snapshot::{Hub, RemoteFile, Snapshot};
pub use upload::{Commit, CommitFile, CommitPlan, Committed};
