//! `d3pack reproduce`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use d3pack_base::{Error, Progress, Result, text};
use d3pack_checkpoint::Adapter;
use d3pack_converter::recipe::{self, GRAPH_VERSION};
use d3pack_converter::{GraphBuilder, Plan};
use d3pack_registry::entry::{FileRecord, Recipe, Role, bundle_digest};
use d3pack_registry::{Entry, layout};
use serde::Serialize;

use super::Subject;
use super::place::Place;
use super::rebuilt::Rebuilt;
use super::recorded::Recorded;
use crate::model_files;

/// Where [`reproduce`] gets the source.
#[derive(Clone, Debug, Default)]
pub struct Sourcing {
    /// A local copy, in place of the recorded repository.
    pub checkpoint: Option<PathBuf>,
    /// Adapters' folders, among which is the one that the entry records.
    pub adapters: Vec<PathBuf>,
    /// Stream the weights, and put none on disk.
    pub no_cache: bool,
}

/// How a rebuild compares with a bundle.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reproduction {
    pub name: String,
    pub reproduced: bool,
    /// As the entry states it.
    pub bundle_digest: String,
    pub rebuilt_digest: String,
    /// How many were rebuilt.
    pub model_files: usize,
    /// The folders and places on the Hub whose files were held to the entry.
    pub places: Vec<String>,
    pub differences: Vec<Difference>,
}

/// One file that is not as it should be.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    pub file: String,
    /// Where a copy departs from the entry. Null when the entry departs from the rebuild.
    pub place: Option<String>,
    pub message: String,
    /// The first differing tensor, op or key, where the bundle's bytes are at hand.
    pub first_difference: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.iter().try_for_each(|place| write!(f, "{place}/"))?;
        write!(f, "{}\n    {}", self.file, self.message)?;
        self.first_difference.iter().try_for_each(|first| write!(f, "\n    first difference: {first}"))
    }
}

/// Converts the recorded source again, storing nothing. An error means that no comparison could be made.
pub fn reproduce(subject: &Subject, sourcing: &Sourcing, progress: &dyn Progress) -> Result<Reproduction> {
    let (entry, recorded) = (&subject.entry, &subject.entry.recipe);
    require_same_graphs(entry)?;
    let recipe = recipe::new(&recorded.buckets, &recorded.patches, recorded.weights, &recorded.keep_fp16)
        .map_err(|error| error.at("the entry's recipe").with_hint("restore the entry from its origin"))?;
    let recipe = Recipe { part_size: recorded.part_size, ..recipe };
    let adapter = Adapter::recorded(&entry.source, &sourcing.adapters, progress)?;
    let published = subject.published.iter().map(Place::on_hub);
    let places: Vec<_> = subject
        .folder
        .clone()
        .map(|folder| Ok(Place::Folder(folder)))
        .into_iter()
        .chain(published)
        .collect::<Result<_>>()?;
    let findings: Vec<_> =
        places.iter().map(|place| place.findings(&entry.bundle_digest, progress)).collect::<Result<_>>()?;
    let builder = GraphBuilder::prepare(progress)?;

    let mut source = find_source(entry, sourcing, progress)?;
    source.checkpoint = source.checkpoint.with_adapter(adapter)?;
    let mut config = source.checkpoint.config().clone();
    config.model_name.clone_from(&entry.name);
    let plan = Plan::new(&config, &recipe)?;
    let rebuilt = Rebuilt::new(&plan);
    model_files::write(&plan, &source.checkpoint, &mut source.digests, &builder, &rebuilt, progress)?;
    let (identity, records) = (source.checkpoint.identify(&source.digests)?, rebuilt.records());

    // The verdict does not depend on an explanation, so a copy that cannot be read only gives none.
    let explain = |file: &str, place: &Place| rebuilt.first_difference(file, place).ok().flatten();
    let beside = subject.beside.clone().map(Place::Folder);
    let mut differences = Vec::new();
    let mut explained = BTreeMap::new();
    for (file, message) in against_entry(entry, &records, &identity) {
        let hashes = [&entry.files, &records].map(|files| files.get(&file).map(|record| &record.sha256));
        // Every bucket has the same weight file, which need be read only once.
        let first = explained
            .entry(hashes)
            .or_insert_with(|| places.iter().chain(&beside).find_map(|place| explain(&file, place)));
        differences.push(Difference { place: None, message, first_difference: first.clone(), file });
    }
    for (place, findings) in places.iter().zip(findings) {
        differences.extend(findings.into_iter().map(|finding| Difference {
            place: Some(place.name()),
            first_difference: explain(&finding.subject, place),
            file: finding.subject,
            message: finding.message,
        }));
    }
    Ok(Reproduction {
        name: entry.name.clone(),
        reproduced: differences.is_empty(),
        bundle_digest: entry.bundle_digest.clone(),
        rebuilt_digest: bundle_digest(&records),
        model_files: records.len(),
        places: places.iter().map(Place::name).collect(),
        differences,
    })
}

fn require_same_graphs(entry: &Entry) -> Result<()> {
    let (recorded, release) = (entry.recipe.graph_version, &entry.toolchain.d3pack);
    if recorded == GRAPH_VERSION {
        return Ok(());
    }
    Err(Error::input(format!(
        "the entry has graph version {recorded}, but this release writes {GRAPH_VERSION}"
    ))
    .with_hint(format!("reproduce it with d3pack {release}, which converted it")))
}

fn find_source(entry: &Entry, sourcing: &Sourcing, progress: &dyn Progress) -> Result<Recorded> {
    match (&sourcing.checkpoint, &entry.source.repo, &entry.source.revision) {
        (Some(folder), ..) => Recorded::in_folder(folder, entry, progress),
        (None, Some(repo), Some(revision)) => {
            Recorded::on_hub(repo, revision, entry, sourcing.no_cache, progress)
        }
        _ => Recorded::demo(entry)?.ok_or_else(|| {
            let identity = text::short_hash(entry.source.base_sha256());
            Error::input(format!("the source was a local folder, with the identity {identity}"))
                .with_hint("name that folder with `--checkpoint DIR`")
        }),
    }
}

/// Each file that the entry records otherwise than it was rebuilt, and how.
fn against_entry(
    entry: &Entry,
    rebuilt: &BTreeMap<String, FileRecord>,
    identity: &str,
) -> Vec<(String, String)> {
    let describe = |record: Option<&FileRecord>| {
        record.map_or("no such file".into(), |record| {
            format!("{} bytes with SHA-256 {}", record.bytes, text::short_hash(&record.sha256))
        })
    };
    let listed =
        entry.files.iter().filter(|(path, record)| [record.role, Role::of(path)].contains(&Role::Model));
    let paths: BTreeSet<_> = listed.map(|(path, _)| path).chain(rebuilt.keys()).collect();
    let differing = paths.into_iter().filter(|&path| entry.files.get(path) != rebuilt.get(path));
    let mut faults: Vec<_> = differing
        .map(|path| {
            let [recorded, rebuilt] = [&entry.files, rebuilt].map(|files| describe(files.get(path)));
            (path.clone(), format!("the entry has {recorded}, but the rebuild has {rebuilt}"))
        })
        .collect();
    let (digest, merged) = (bundle_digest(&entry.files), entry.source.identity_with(identity.into()));
    let base = entry.source.adapter.as_ref().map(|adapter| ("base_sha256", &adapter.base_sha256, identity));
    let claims = [
        ("bundle_digest", &entry.bundle_digest, &*digest),
        ("model_sha256", &entry.source.model_sha256, &merged),
    ];
    for (key, stated, found) in claims.into_iter().chain(base) {
        if stated != found {
            faults.push((layout::ENTRY.into(), format!("`{key}` is {stated}, but the files give {found}")));
        }
    }
    faults
}
