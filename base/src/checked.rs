//! What this machine has found to be true, so that it need not look again. Forgetting a fact only costs time.

use std::fs;
use std::path::PathBuf;

use crate::files;
use crate::hash::sha256_hex;

/// In d3pack's cache. It holds an empty file for each fact, named by the fact's hash.
pub const FOLDER: &str = "checked";

fn path(fact: &str) -> Option<PathBuf> {
    Some(files::cache_dir().ok()?.join(FOLDER).join(sha256_hex(fact.as_bytes())))
}

pub fn is_known(fact: &str) -> bool {
    path(fact).is_some_and(|path| path.exists())
}

/// It does nothing where the cache cannot be written.
pub fn remember(fact: &str) {
    if let Some(path) = path(fact) {
        let _ = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, ""));
    }
}
