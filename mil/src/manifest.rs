//! A package's `Manifest.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Result, files};
use serde::{Deserialize, Serialize};

/// The manifest's path in a package.
pub const MANIFEST_FILE: &str = "Manifest.json";
/// The model's path in the packages that d3pack writes.
pub const MODEL_FILE: &str = "Data/com.apple.CoreML/model.mlmodel";
/// The weight file's path in the packages that d3pack writes.
pub const WEIGHT_FILE: &str = "Data/com.apple.CoreML/weights/weight.bin";

const FORMAT_VERSION: &str = "1.0.0";

// Fields are in sorted order: Apple's reader rewrites the file on opening it, and this form comes back unchanged.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    file_format_version: String,
    item_info_entries: BTreeMap<String, Item>,
    root_model_identifier: String,
}

#[derive(Serialize, Deserialize)]
struct Item {
    author: String,
    description: String,
    name: String,
    path: String,
}

/// The manifest of every package that d3pack writes. Identifiers matter only inside it, so they are fixed.
pub fn manifest() -> Vec<u8> {
    let item = |name: &str, description: &str| {
        let hex = sha256_hex(name.as_bytes()).to_uppercase();
        let identifier =
            format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..32]);
        let author = "com.apple.CoreML".to_owned();
        let path = format!("{author}/{name}");
        (identifier, Item { author, description: description.into(), name: name.into(), path })
    };
    let root = item("model.mlmodel", "CoreML Model Specification");
    let manifest = Manifest {
        file_format_version: FORMAT_VERSION.into(),
        root_model_identifier: root.0.clone(),
        item_info_entries: BTreeMap::from([root, item("weights", "CoreML Model Weights")]),
    };
    let mut bytes = Vec::new();
    let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
    let mut serializer = serde_json::Serializer::with_formatter(&mut bytes, formatter);
    manifest.serialize(&mut serializer).expect("a manifest holds only strings");
    bytes.push(b'\n');
    bytes
}

/// Checks the manifest of the package in `folder` and returns its model's path.
pub(crate) fn model_path(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(MANIFEST_FILE);
    let manifest: Manifest = files::read_json(&path)?;
    let fault = |what: String| Error::input(format!("`{}` {what}", path.display()));
    let version = &manifest.file_format_version;
    if version != FORMAT_VERSION {
        return Err(fault(format!("has format version {version:?}, not {FORMAT_VERSION}")));
    }
    let data = folder.join("Data");
    for item in manifest.item_info_entries.values() {
        if !files::is_contained(&item.path) {
            return Err(fault(format!("lists {:?}, which is outside the package", item.path)));
        }
        if !data.join(&item.path).exists() {
            return Err(fault(format!("lists {:?}, which is missing", item.path)));
        }
    }
    let root = manifest.item_info_entries.get(&manifest.root_model_identifier);
    root.map(|item| data.join(&item.path))
        .ok_or_else(|| fault("has a root identifier that names no item".into()))
}
