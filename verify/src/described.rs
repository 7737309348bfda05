//! An entry that is true of a bundle's model files, for the commands that report on a bundle by its digest.

use d3pack_base::{Progress, Result};
use d3pack_bundle::{Bundle, Contents, Folder, listing, memory, model_files};
use d3pack_registry::format::{
    CheckLevel, CheckRecord, Entry, FileRecord, Recipe, Source, Storage, Toolchain, Weights,
};

use crate::packages;

/// The bundle's entry, once every model file has been compared with it.
///
/// With the file check off it has the hashes and the digest of the files as they are, so that nothing found out about
/// them is put down to the bundle that they came from.
pub fn checked_entry(bundle: &Bundle, progress: &dyn Progress) -> Result<Entry> {
    if let Some(entry) = bundle.binding_entry() {
        return listing::require_model_files(&Folder::open(bundle.folder())?, entry, progress)
            .map(|()| entry.clone());
    }
    let mut entry = bundle.entry().cloned().map_or_else(|| inferred(bundle), Ok)?;
    let paths = model_files(bundle.config());
    let paths: Vec<_> = paths.iter().map(String::as_str).filter(|path| bundle.path(path).exists()).collect();
    let digests = paths.iter().zip(Folder::unlisted(bundle.folder()).digests(&paths, progress));
    let records = digests.map(|(path, digest)| Ok(((*path).to_owned(), FileRecord::new(path, digest?))));
    entry.set_files(records.collect::<Result<_>>()?);
    Ok(entry)
}

/// As much of a lost entry as the model files tell, which is nothing of their source.
fn inferred(bundle: &Bundle) -> Result<Entry> {
    let config = bundle.config();
    let map = bundle.read_tensor_map()?;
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
        memory: memory::estimate(config, &packages::check(bundle).footprints, None),
        minimum_os: None,
        check: CheckRecord { level: CheckLevel::None, passed: true },
        parent: None,
        tuning: None,
    })
}
