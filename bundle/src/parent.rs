//! A subset against the bundle that it was cut from.

use std::collections::{BTreeMap, BTreeSet};

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Result, files};
use d3pack_registry::BundleConfig;
use d3pack_registry::format::{Entry, FileRecord, Role, TensorMap, bundle_digest};
use d3pack_registry::layout::{self, Graph};
use serde_json::Value;

use crate::Contents;

/// In a subset that leaves out the vision tower: the config that it had with the tower.
pub const PARENT_CONFIG: &str = "checks/parent_config.json";
/// Likewise, its parent's tensor map.
pub const PARENT_TENSORS: &str = "checks/parent_tensors.json";

/// The files that a subset of `whole` gains or changes by leaving out the vision tower, but for the config: the
/// tensor map and the recorded checks of a text-only conversion, and the two that tie it to its parent.
pub fn without_tower(
    whole: &Entry,
    read: impl Fn(&'static str) -> Result<Vec<u8>>,
) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let tensors_file = read(layout::TENSORS)?;
    let map = tensors_without_tower(&tensors_file)?;
    let mut written = vec![
        (layout::TENSORS, files::json_bytes(&map)),
        (PARENT_TENSORS, tensors_file),
        (PARENT_CONFIG, read(layout::CONFIG)?),
    ];
    if whole.files.contains_key(layout::REFERENCE) {
        let mut reference: Value = files::parse_json(&read(layout::REFERENCE)?, layout::REFERENCE)?;
        if let Some(tensors) = reference.get_mut("tensors").and_then(Value::as_object_mut) {
            tensors.retain(|name, _| map.tensors.contains_key(name));
        }
        let mut probes = String::new();
        for line in String::from_utf8_lossy(&read(layout::PROBES)?).split_inclusive('\n') {
            let probe: Value = files::parse_json(line.as_bytes(), layout::PROBES)?;
            if !has_media(&probe) {
                probes += line;
            } else if let Some(answers) = reference.get_mut("answers").and_then(Value::as_array_mut) {
                let prefix = format!("{}/", probe["id"].as_str().unwrap_or_default());
                answers.retain(|answer| !answer["id"].as_str().is_some_and(|id| id.starts_with(&prefix)));
            }
        }
        written.extend([
            (layout::PROBES, probes.into_bytes()),
            (layout::REFERENCE, reference.to_string().into_bytes()),
        ]);
    }
    Ok(written)
}

/// Whether a request has images or videos, and so needs the tower.
pub fn has_media(request: &Value) -> bool {
    request.get("images").is_some() || request.get("videos").is_some()
}

fn tensors_without_tower(tensors_file: &[u8]) -> Result<TensorMap> {
    let mut map: TensorMap = files::parse_json(tensors_file, layout::TENSORS)?;
    map.tensors.retain(|name, _| !name.starts_with("visual."));
    Ok(map)
}

/// Where a subset is not part of the bundle that it names as its parent.
pub(crate) fn faults(contents: &dyn Contents, entry: &Entry, config: &BundleConfig) -> Vec<String> {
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
    let has_content = |files: &BTreeMap<String, FileRecord>, path: &str, content: &[u8]| {
        files.get(path).is_some_and(|record| record.sha256 == sha256_hex(content))
    };
    let read = |path| contents.read(path, files::MAX_JSON_BYTES).ok();
    let lacks_tower = config.vision.is_none() && parent.files.contains_key(layout::POSITION_ROWS);
    let has_derived_tensors = lacks_tower
        && read(PARENT_TENSORS)
            .filter(|whole| has_content(&parent.files, layout::TENSORS, whole))
            .and_then(|whole| tensors_without_tower(&whole).ok())
            .is_some_and(|map| has_content(&entry.files, layout::TENSORS, &files::json_bytes(&map)));
    let is_derived = |path: &str| path == layout::CONFIG || (path == layout::TENSORS && has_derived_tensors);
    let inherited =
        entry.files.iter().filter(|(path, record)| record.role == Role::Model && !is_derived(path));
    let foreign = inherited.filter(|(path, record)| parent.files.get(*path) != Some(record));
    faults.extend(foreign.map(|(path, _)| format!("`{path}` is not its parent's")));

    let mut restored = config.clone();
    restored.text_buckets.clear();
    restored.vision_buckets.clear();
    if lacks_tower {
        restored.vision = read(PARENT_CONFIG).and_then(|whole| BundleConfig::parse(&whole).ok()?.vision);
    }
    let wholes: BTreeSet<_> =
        parent.files.keys().filter_map(|path| Graph::holding(path)).map(Graph::whole).collect();
    for graph in wholes {
        match graph {
            Graph::Vision(size) => restored.vision_buckets.push(size),
            text => restored.text_buckets.push(text.size()),
        }
    }
    if !has_content(&entry.files, layout::CONFIG, &config.to_file())
        || !has_content(&parent.files, layout::CONFIG, &restored.to_file())
    {
        faults.push(format!("{} differs from its parent's in more than its graphs", layout::CONFIG));
    }
    faults
}
