//! A Hugging Face Hub client that shares the standard cache.
//!
//! [`Hub::snapshot`] fixes a repository at one commit, and [`Snapshot::fetch`] brings a file of it into the
//! cache that `huggingface_hub` uses. Every file is hashed on every fetch, cached or not. [`Snapshot::read`],
//! [`Snapshot::download_to`], [`Snapshot::stream`] and [`Snapshot::ranges`] leave no copy there.
//! [`Hub::clear`] removes what this crate put in the cache, and [`Publisher`] uploads through `huggingface_hub`.

mod base;
mod cache;
mod client;
mod commit;
mod direct;
mod download;
mod entry;
mod fetch;
mod http;
mod listing;
mod meter;
mod names;
mod owned;
mod publisher;
mod ranges;
mod refusal;
mod remote;
mod retry;
mod setback;
mod settings;
mod snapshot;
mod visibility;
mod wait;
mod web;

pub use base::Base;
pub use client::Python;
pub use commit::{Commit, CommitPlan, LocalFile};
pub use download::blame_network;
pub use fetch::Fetched;
pub use owned::CachedRepo;
pub use publisher::{Committed, Publisher};
pub use ranges::RangeReader;
pub use settings::Settings;
pub use snapshot::{Hub, RemoteFile, Snapshot};
pub use web::WebFolder;
