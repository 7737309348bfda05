//! What this machine has found to be true, so that it need not look again. Forgetting a fact only costs time.

use std::fs;
use std::path::PathBuf;

use crate::Result;
use crate::hash::sha256_hex;

/// In d3pack's cache. It holds an empty file for each fact, named by the fact's hash.
pub const FOLDER: &str = "checked";

/// Where there is no cache, or it cannot be written, nothing is remembered.
#[derive(Clone)]
pub struct Facts(Option<PathBuf>);

impl Facts {
    pub fn in_cache(cache: Result<PathBuf>) -> Self {
        Self(cache.ok().map(|cache| cache.join(FOLDER)))
    }

    pub fn has(&self, fact: &str) -> bool {
        self.0.as_ref().is_some_and(|folder| folder.join(sha256_hex(fact.as_bytes())).exists())
    }

    pub fn remember(&self, fact: &str) {
        if let Some(folder) = &self.0 {
            let _ = fs::create_dir_all(folder)
                .and_then(|()| fs::write(folder.join(sha256_hex(fact.as_bytes())), ""));
        }
    }
}
