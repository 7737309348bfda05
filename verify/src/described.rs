//! An entry that is true of a bundle's model files, for the commands that report on a bundle by its digest.

use std::path::Path;

use d3pack_base::{Progress, Result, files};
use d3pack_bundle::{Contents, Folder, listing, memory};
use d3pack_registry::format::{
    CheckLevel, CheckRecord, Entry, FileRecord, Recipe, Source, Storage, TensorMap, Toolchain, Weights,
};
use d3pack_registry::{BundleConfig, layout};
use d3pack_runtime::lab::{model_files, read_whole_entry};

use crate::packages;

/// The entry of the bundle in `folder`, once every model file has been compared with it.
///
/// With `skip_file_check` it has the hashes and the digest of the files as they are, so that nothing found out about
/// them is put down to the bundle that they came from.
pub fn checked_entry(folder: &Path, skip_file_check: bool, progress: &dyn Progress) -> Result<Entry> {
    if !skip_file_check {
        let (entry, _) = read_whole_entry(folder)?;
        return listing::require_model_files(&Folder::open(folder)?, &entry, progress).map(|()| entry);
    }
    let config = BundleConfig::read(folder)?;
    let mut entry = Entry::read(folder).map(|(entry, _)| entry).or_else(|_| inferred(folder, &config))?;
    let paths = model_files(&config);
    let paths: Vec<_> = paths.iter().map(String::as_str).filter(|path| folder.join(path).exists()).collect();
    let digests = paths.iter().zip(Folder::unlisted(folder).digests(&paths, progress));
    let records = digests.map(|(path, digest)| Ok(((*path).to_owned(), FileRecord::new(path, digest?))));
    entry.set_files(records.collect::<Result<_>>()?);
    Ok(entry)
}

/// As much of a lost entry as the model files tell, which is nothing of their source.
fn inferred(folder: &Path, config: &BundleConfig) -> Result<Entry> {
    let map: TensorMap = files::read_json(&folder.join(layout::TENSORS))?;
    let has =
        |storage| map.tensors.values().any(|stored| stored.is_in_text_graph() && stored.storage == storage);
    let weights = match (has(Storage::Int4), has(Storage::Int8)) {
        (true, _) => Weights::Int4,
        (false, true) => Weights::Int8,
        (false, false) => Weights::Fp16,
    };
    let recipe = Recipe {
        buckets: config.text_buckets.clone(),
        patches: config.vision_buckets.clone(),
        weights,
        layout: config.layout,
        ..Recipe::default()
    };
    let unknown = || String::from("unknown");
    Ok(Entry {
        format_version: recipe.format_version(),
        name: config.model_name.clone(),
        source: Source {
            repo: None,
            revision: None,
            folder: None,
            model_sha256: unknown(),
            files: Default::default(),
            adapter: None,
        },
        recipe,
        toolchain: Toolchain { d3pack: unknown(), coremltools: unknown() },
        files: Default::default(),
        bundle_digest: unknown(),
        memory: memory::estimate(config, &packages::check(folder, config).footprints, None),
        check: CheckRecord { level: CheckLevel::None, passed: true },
        parent: None,
    })
}
