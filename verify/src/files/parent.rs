//! A subset against the bundle that it was cut from.

use std::collections::{BTreeMap, BTreeSet};

use d3pack_base::files;
use d3pack_base::hash::FileDigest;
use d3pack_registry::format::{Config, Entry, FileRecord, Role, bundle_digest};
use d3pack_registry::layout::{self, Graph};

/// Where a subset is not part of the bundle that it names as its parent.
pub fn faults(entry: &Entry, config: &Config) -> Vec<String> {
    let Some(parent) = &entry.parent else { return Vec::new() };
    let mut faults = Vec::new();
    // A line break in a path or a hash could make another listing give the same digest.
    let is_plain = |(path, record): (&String, &FileRecord)| {
        files::is_contained(path)
            && d3pack_base::hash::is_hex(&record.sha256, 64)
            && record.role == Role::of(path)
    };
    if bundle_digest(&parent.files) != parent.bundle_digest || !parent.files.iter().all(is_plain) {
        faults.push("`parent.files` do not give `parent.bundle_digest`".into());
    }
    let inherited =
        entry.files.iter().filter(|(path, record)| record.role == Role::Model && *path != layout::CONFIG);
    let foreign = inherited.filter(|(path, record)| parent.files.get(*path) != Some(record));
    faults.extend(foreign.map(|(path, _)| format!("`{path}` is not its parent's")));

    let mut restored = config.clone();
    (restored.text_buckets, restored.vision_buckets) = (Vec::new(), Vec::new());
    let wholes: BTreeSet<_> =
        parent.files.keys().filter_map(|path| Graph::holding(path)).map(Graph::whole).collect();
    for graph in wholes {
        match graph {
            Graph::Vision(size) => restored.vision_buckets.push(size),
            text => restored.text_buckets.push(text.size()),
        }
    }
    let is_file_of = |config: &Config, files: &BTreeMap<String, FileRecord>| {
        let digest = FileDigest::of_bytes(&config.to_file());
        files.get(layout::CONFIG).is_some_and(|record| record.sha256 == digest.sha256)
    };
    if !is_file_of(config, &entry.files) || !is_file_of(&restored, &parent.files) {
        faults.push(format!("{} differs from its parent's in more than its graphs", layout::CONFIG));
    }
    faults
}
