//! The text that a digest of several files is taken of.

use std::collections::BTreeMap;

/// As `sha256sum` prints them, by path.
pub(crate) fn listing(hashes: BTreeMap<&str, &str>) -> String {
    hashes.into_iter().map(|(path, sha256)| format!("{sha256}  {path}\n")).collect()
}
