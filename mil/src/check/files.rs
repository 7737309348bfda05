//! Rules about a package's files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use d3pack_base::text;
use walkdir::WalkDir;

use super::findings::Findings;
use crate::blob::{self, BLOCK, WeightFile};
use crate::manifest::{MANIFEST_FILE, manifest};
use crate::{Data, Package, encode_model};

/// For each weight file, its valid records: their offset, and their data's start and end.
pub type Blobs<'a> = BTreeMap<&'a str, BTreeSet<(u64, u64, u64)>>;

pub fn links(folder: &Path, findings: &mut Findings) {
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().flatten() {
        if entry.path_is_symlink() {
            let path = entry.path().strip_prefix(folder).unwrap_or(entry.path()).display();
            let message = format!("`{path}` is a symbolic link, which Core ML's compiler cannot follow");
            findings.error("symlink", message);
        }
    }
}

pub fn blobs<'a>(package: &'a Package, findings: &mut Findings) -> Blobs<'a> {
    let mut blobs = Blobs::new();
    for var in package.graphs().values().flat_map(|graph| &graph.vars) {
        let (Some(Data::Blob { file, offset }), Some(kind)) = (&var.data, &var.kind) else { continue };
        match package.weight_files()[file].locate(*offset, kind) {
            Ok(data) => {
                blobs.entry(file).or_default().insert((*offset, data.start as u64, data.end as u64));
            }
            Err(error) => findings.error("blob", format!("`{}`: {error}", var.name)),
        }
    }
    for (file, records) in &blobs {
        let spans = records.iter().flat_map(|&(offset, start, end)| [(offset, offset + BLOCK), (start, end)]);
        let mut spans: Vec<_> = spans.chain([(0, BLOCK)]).collect();
        spans.sort_unstable();
        for pair in spans.windows(2).filter(|pair| pair[1].0 < pair[0].1) {
            findings.error("blob", format!("two blobs of {file} overlap at byte {}", pair[1].0));
        }
    }
    blobs
}

/// The files must be exactly what d3pack's writer gives for this model: no dates, random identifiers or stray bytes.
pub fn canonical(package: &Package, blobs: &Blobs, findings: &mut Findings) {
    let model = encode_model(package.model());
    let metadata = package.model().description.as_ref().and_then(|description| description.metadata.as_ref());
    let is_annotated = metadata.is_some_and(|metadata| !metadata.user_defined.is_empty())
        || package.model().program.as_ref().is_some_and(|program| !program.attributes.is_empty());
    if is_annotated || fs::read(&package.model_path).ok().as_ref() != Some(&model) {
        findings.error("canonical", "the model has unsorted maps, unknown fields or build metadata".into());
    }
    if fs::read(package.folder.join(MANIFEST_FILE)).ok() != Some(manifest()) {
        findings.error("canonical", format!("{MANIFEST_FILE} is not the fixed one that d3pack writes"));
    }
    for (&path, records) in blobs {
        let file = &package.weight_files()[path];
        let name = file.file_name();
        if let Some(fault) = stray_bytes(file, records) {
            findings.error("canonical", format!("`{name}` {fault}"));
        }
        if file.bytes().len() >= 1 << 31 {
            let size = text::size(file.bytes().len() as u64);
            findings.warning("size", format!("`{name}` is {size}; from 2 GiB the Neural Engine is shut out"));
        }
    }
}

fn stray_bytes(file: &WeightFile, records: &BTreeSet<(u64, u64, u64)>) -> Option<String> {
    let holds = |offset: u64, expected: &[u8]| {
        let mut found = vec![0; expected.len()];
        file.read_at(&mut found, offset).is_ok() && found == expected
    };
    let used = records.len();
    if !holds(0, &blob::header(used as u32)) {
        return Some(format!("has a header of {} records, but the graph uses {used}", file.records()));
    }
    let zeros = [0; BLOCK as usize];
    let mut next = BLOCK;
    for &(offset, start, end) in records {
        let padding = &zeros[..(end.next_multiple_of(BLOCK) - end) as usize];
        let is_packed = offset == next && start == offset + BLOCK;
        if !is_packed || !holds(offset + 24, &zeros[24..]) || !holds(end, padding) {
            return Some(format!("has a gap or non-zero reserved bytes at the record at {offset}"));
        }
        next = end.next_multiple_of(BLOCK);
    }
    (next != file.bytes().len() as u64).then(|| "goes on after its last record".into())
}
