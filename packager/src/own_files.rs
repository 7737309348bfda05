//! Telling a bundle's own files, which go when it is replaced, from those that a user put among them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use d3pack_base::{IoContext, Result, files};
use d3pack_bundle::parent::{PARENT_CONFIG, PARENT_TENSORS};
use d3pack_bundle::{compiled_graph, is_finders};
use d3pack_mil::manifest::{MANIFEST_FILE, MODEL_FILE};
use d3pack_registry::layout::{self, Graph};
use d3pack_registry::tensors::is_weight_file;
use serde_json::Value;
use walkdir::WalkDir;

/// The start of the name of a folder that d3pack is still filling.
pub(crate) const PARTIAL: &str = ".d3pack-partial-";
/// `publish` writes one beside a bundle, and its owner may add to it.
pub(crate) const GIT_ATTRIBUTES: &str = ".gitattributes";

/// What d3pack, `D3Manager`, Finder or the Hub's client wrote into a bundle's folder.
pub struct OwnFiles {
    /// None if the entry cannot say.
    listed: Option<BTreeSet<String>>,
}

impl OwnFiles {
    /// The entry may be from a later release. If it is damaged, the files' names have to tell.
    pub fn of_entry(entry_file: &[u8]) -> Self {
        let entry: Value = files::parse_json(entry_file, layout::ENTRY).unwrap_or_default();
        let listed = entry["files"].as_object().filter(|files| files.contains_key(layout::CONFIG));
        Self { listed: listed.map(|files| files.keys().cloned().collect()) }
    }

    /// `path` is relative to the bundle.
    pub fn contains(&self, path: &str) -> bool {
        let top = path.split('/').next().unwrap_or(path);
        self.listed.as_ref().map_or_else(|| has_usual_name(path), |listed| listed.contains(path))
            || [layout::ENTRY, layout::CHECKSUMS, layout::SIGNATURE, GIT_ATTRIBUTES].contains(&path)
            || compiled_graph(top).is_some()
            || top.starts_with(PARTIAL)
            || path.starts_with(".cache/huggingface/")
            || is_finders(path)
    }
}

/// Whether d3pack makes a file of this name, as against copying one from the source.
pub fn has_usual_name(path: &str) -> bool {
    const CHECKS: [&str; 5] =
        [layout::PROBES, layout::REFERENCE, layout::REPORT, PARENT_CONFIG, PARENT_TENSORS];
    let (top, rest) = path.split_once('/').unwrap_or((path, ""));
    path == layout::CARD
        || layout::HOST_FILES.contains(&path)
        || CHECKS.contains(&path)
        || (Graph::holding(path).is_some()
            && ([MANIFEST_FILE, MODEL_FILE].contains(&rest) || is_weight_file(path)))
        || (top == layout::BINARIES && rest.ends_with("/d3run"))
}

/// Whether `folder` holds a bundle, sound or not.
pub(crate) fn is_bundle(folder: &Path) -> bool {
    let entry = files::read_json::<Value>(&folder.join(layout::ENTRY));
    entry.is_ok_and(|entry| entry["bundle_digest"].is_string()) || has_model_files(folder)
}

/// As against an entry that is kept by itself.
pub(crate) fn has_model_files(folder: &Path) -> bool {
    [layout::CONFIG, layout::TENSORS].iter().all(|file| folder.join(file).exists())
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
