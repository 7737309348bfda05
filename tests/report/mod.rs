//! What d3pack reports about a bundle: `inspect`, the page of `--report`, `eval`, `diff` and drawings.

mod bench;
mod decisions;
mod diff;
mod draw;
mod eval;
mod inspect;
mod page;
mod sheets;

use std::fs;
use std::path::Path;

/// The smallest recipe that has both kinds of graph.
const SMALL: &str = "--buckets 256 --patches 256 --check none";

/// Replaces a file of a bundle, which may be read-only or a hard link.
fn rewrite(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::remove_file(path).unwrap();
    fs::write(path, bytes).unwrap();
}
