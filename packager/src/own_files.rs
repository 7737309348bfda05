//! Telling a bundle's own files, which go when it is replaced, from those that a user put among them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use d3pack_base::{IoContext, Result, files};
use d3pack_mil::manifest::{MANIFEST_FILE, MODEL_FILE, WEIGHT_FILE};
use d3pack_registry::layout::{self, Graph};
use d3pack_verify::files::parent::{PARENT_CONFIG, PARENT_TENSORS};
use d3pack_verify::files::{compiled_graph, is_finders};
use d3pack_verify::parity::{PROBES_FILE, REFERENCE_FILE};
use d3pack_verify::report::REPORT_FILE;
use serde_json::Value;
use walkdir::WalkDir;

/// The start of the name of a folder that d3pack is still filling.
pub(crate) const PARTIAL: &str = ".d3pack-partial-";

const FIXED_NAMES: [&str; 11] = [
    layout::ENTRY,
    layout::CHECKSUMS,
    layout::SIGNATURE,
    layout::CARD,
    layout::COMPACT_EMBEDDINGS,
    PROBES_FILE,
    REFERENCE_FILE,
    REPORT_FILE,
    PARENT_CONFIG,
    PARENT_TENSORS,
    ".gitattributes",
];

/// What d3pack, `D3Manager`, Finder or the Hub's client wrote into a bundle's folder.
pub struct OwnFiles {
    listed: BTreeSet<String>,
}

impl OwnFiles {
    /// The entry may be damaged or from a later release. Then only the files' names tell.
    pub fn of_entry(entry_file: &[u8]) -> Self {
        let entry: Value = files::parse_json(entry_file, layout::ENTRY).unwrap_or_default();
        let listed = entry["files"].as_object().into_iter().flat_map(|files| files.keys().cloned());
        Self { listed: listed.collect() }
    }

    /// `path` is relative to the bundle.
    pub fn contains(&self, path: &str) -> bool {
        let (top, rest) = path.split_once('/').unwrap_or((path, ""));
        self.listed.contains(path)
            || FIXED_NAMES.contains(&path)
            || layout::HOST_FILES.contains(&path)
            || (Graph::holding(path).is_some() && [MANIFEST_FILE, MODEL_FILE, WEIGHT_FILE].contains(&rest))
            || (top == layout::BINARIES && rest.ends_with("/d3run"))
            || compiled_graph(top).is_some()
            || top.starts_with(PARTIAL)
            || path.starts_with(".cache/huggingface/")
            || is_finders(path)
    }
}

/// Whether `folder` holds a bundle, sound or not.
pub(crate) fn is_bundle(folder: &Path) -> bool {
    let entry = files::read_json::<Value>(&folder.join(layout::ENTRY));
    entry.is_ok_and(|entry| entry["bundle_digest"].is_string())
        || [layout::CONFIG, layout::TENSORS].iter().all(|file| folder.join(file).exists())
}

/// The files and links in the bundle at `folder` that are not its own, relative to it and sorted.
pub(crate) fn users_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entry_file = files::read(&folder.join(layout::ENTRY), files::MAX_JSON_BYTES).unwrap_or_default();
    let own = OwnFiles::of_entry(&entry_file);
    let mut found = Vec::new();
    for item in WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let item = item.map_err(io::Error::from).reading(folder)?;
        let path = item.path().strip_prefix(folder).expect("the walk starts there");
        if !item.file_type().is_dir() && !own.contains(&path.to_string_lossy()) {
            found.push(path.to_owned());
        }
    }
    Ok(found)
}
