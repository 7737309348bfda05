use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use d3pack_base::hash::sha256_hex;
pub use d3pack_testkit::cli::after_shell;
pub use d3pack_testkit::probabilities;
use serde_json::Value;
use walkdir::WalkDir;

/// The cheapest conversion that still has both kinds of graph.
pub const SMALL: &str = "--buckets 128 --patches 64 --check none";

/// Every path under `root`, with its permission bits and, for a file, its SHA-256.
pub fn tree(root: &Path) -> BTreeMap<String, (u32, Option<String>)> {
    let describe = |entry: walkdir::DirEntry| {
        let hash = entry.file_type().is_file().then(|| sha256_hex(&fs::read(entry.path()).unwrap()));
        let path = entry.path().strip_prefix(root).unwrap().display().to_string();
        (path, (entry.metadata().unwrap().permissions().mode() & 0o777, hash))
    };
    WalkDir::new(root).into_iter().map(Result::unwrap).map(describe).collect()
}

/// The names in a folder.
pub fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn edit_json(path: &Path, edit: impl FnOnce(&mut Value)) {
    let mut value = read_json(path);
    edit(&mut value);
    fs::write(path, value.to_string()).unwrap();
}
