//! The full checks that this machine has seen pass. An entry's word that one passed is only a claim.

use d3pack_base::checked::Facts;
use d3pack_base::files;
use d3pack_base::hash::sha256_hex;
use d3pack_registry::format::{CheckLevel, Entry};

use crate::Report;

/// The entry has the hash of every file, the recorded answers and limit included.
fn fact(entry: &Entry, on_device: bool) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let entry = sha256_hex(&files::json_bytes(entry));
    format!("under {version} the entry {entry} passed a full check; with Core ML: {on_device}")
}

/// Remembers `report` if it is of a full check that passed.
pub fn record(entry: &Entry, report: &Report) {
    if report.passed && report.level == CheckLevel::Full {
        Facts::in_cache(files::cache_dir()).remember(&fact(entry, report.passed_on_device()));
    }
}

/// None unless the bundle has passed a full check here, and then whether Core ML ran it.
pub fn full_check(entry: &Entry) -> Option<bool> {
    [true, false]
        .into_iter()
        .find(|&on_device| Facts::in_cache(files::cache_dir()).has(&fact(entry, on_device)))
}
