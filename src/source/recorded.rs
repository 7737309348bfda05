//! Getting hold of the very checkpoint that an entry records.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use d3pack_base::hash::FileDigest;
use d3pack_base::jobs::{self, Job};
use d3pack_base::{Error, Progress, Result, Silent, files, text};
use d3pack_checkpoint::{Checkpoint, Outline, WeightFile, names};
use d3pack_hub::{Hub, RemoteFile, Settings, Snapshot, blame_network};
use d3pack_packager::disk;
use d3pack_packager::staging::Staging;
use d3pack_registry::format::Entry;
use d3pack_registry::{Family, HubLocation};
use rayon::prelude::*;

use super::streamed::Streamed;
use super::{DOWNLOADS_AT_ONCE, demo};

pub type Digests = BTreeMap<String, FileDigest>;

/// A checkpoint whose files have the recorded hashes.
pub struct Recorded {
    pub checkpoint: Checkpoint,
    pub digests: Digests,
    _temporary: Option<Staging>,
}

/// Whether a change to this file of a checkpoint is a change to the model, rather than to what is said about it.
pub fn is_part_of_model(name: &str) -> bool {
    name != names::MANIFEST && !names::NOTICES.contains(&name)
}

impl Recorded {
    fn in_folder(folder: &Path, entry: &Entry, progress: &dyn Progress) -> Result<Self> {
        let checkpoint = Checkpoint::open(Outline::recorded(folder, entry, progress)?)?;
        let paths: Vec<_> = checkpoint.files().map(|name| (name, folder.join(name))).collect();
        progress
            .begin("Hashing", paths.iter().filter_map(|(_, path)| Some(path.metadata().ok()?.len())).sum());
        let hashed = paths
            .into_par_iter()
            .map(|(name, path)| Ok((name.clone(), FileDigest::of_file(&path, progress)?)));
        let digests = hashed.collect::<Result<Digests>>();
        progress.end();
        let digests = digests?;
        let recorded = &entry.source.files;
        let all: BTreeSet<_> =
            digests.keys().chain(recorded.keys()).filter(|name| is_part_of_model(name)).collect();
        let differing: Vec<_> =
            all.into_iter().filter(|&name| digests.get(name) != recorded.get(name)).collect();
        if !differing.is_empty() {
            let folder = folder.display();
            let differing = text::join(differing, "`, `");
            return Err(Error::input(format!(
                "`{folder}` is not the recorded source: it differs in `{differing}`"
            ))
            .with_hint("pass the checkpoint that the bundle was converted from"));
        }
        Ok(Self { checkpoint, digests, _temporary: None })
    }

    /// Whichever of `folders`, at least one, is the entry's source.
    pub fn among(folders: &[PathBuf], entry: &Entry, progress: &dyn Progress) -> Result<Self> {
        /// The configs and the readout are under this, and mostly tell fine-tunes apart without hashing them whole.
        const SMALL_BYTES: u64 = 8 << 20;
        let differences = |folder: &&PathBuf| {
            let differs = |(name, recorded): &(&String, &FileDigest)| match recorded.bytes {
                _ if !files::is_contained(name) => true,
                ..SMALL_BYTES => FileDigest::of_file(&folder.join(name), &Silent).as_ref() != Ok(recorded),
                bytes => folder.join(name).metadata().ok().is_none_or(|file| file.len() != bytes),
            };
            entry.source.files.iter().filter(differs).count()
        };
        let mut folders: Vec<_> = folders.iter().collect();
        folders.sort_by_cached_key(differences);
        let mut tries = folders.into_iter().map(|folder| Self::in_folder(folder, entry, progress));
        let likeliest = tries.next().expect("there is a folder");
        likeliest.or_else(|error| tries.find_map(Result::ok).ok_or(error))
    }

    /// None unless the entry's source has the demo's identity and configs.
    pub fn demo(entry: &Entry) -> Result<Option<Self>> {
        let folder = demo::unpack()?;
        let found = Self::in_folder(&folder.path(), entry, &Silent).ok();
        Ok(found.map(|found| Self { _temporary: Some(folder), ..found }))
    }

    /// Through the Hub's cache, or with `streams` through no more disk than the small files take.
    pub fn on_hub(
        HubLocation { repo, revision, folder }: &HubLocation,
        entry: &Entry,
        streams: bool,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let start = Instant::now();
        progress.begin(&format!("Resolving {repo}"), 0);
        let snapshot = &Hub::new(Settings::from_env()?)?.snapshot(repo, revision)?.within(folder)?;
        let upstream = Upstream { snapshot, repo, recorded: &entry.source.files };
        let temporary = streams.then(|| Staging::scratch(&std::env::temp_dir())).transpose()?;
        let folder = &temporary.as_ref().map_or(snapshot.folder().to_owned(), Staging::path);
        let download = |file: &RemoteFile, sha256: Option<&str>, progress: &dyn Progress| match streams {
            true => snapshot.download_to(file, sha256, &folder.join(&file.path), progress).map(drop),
            false => snapshot.fetch(file, sha256, progress).map(drop),
        };
        let keep =
            |file: &RemoteFile, sha256: &str, progress: &dyn Progress| download(file, Some(sha256), progress);
        let is_recorded = |name: &str| entry.source.files.contains_key(name);
        // These may be there and not have counted.
        let may_be_unrecorded = |name: &&str| *name == names::INDEX || names::CONDITIONAL.contains(name);
        let small = names::REQUIRED.into_iter().chain(names::OPTIONAL).chain(names::CONDITIONAL);
        let small = small.filter(|name| !may_be_unrecorded(name) || is_recorded(name));
        upstream.each(&upstream.find(small)?, keep, progress)?;
        // The pins say which files make a member. For any other source, such a file may count now.
        let mut offered = Vec::new();
        if entry.source.member(Family::pinned()).is_none() {
            for name in names::CONDITIONAL.into_iter().chain([names::SINGLE_SHARD]) {
                offered.extend(if is_recorded(name) { None } else { snapshot.file(name)? });
            }
        }
        for file in offered.iter().filter(|file| file.path != names::SINGLE_SHARD) {
            download(file, None, &Silent)?;
        }
        let has = |name: &str| is_recorded(name) || offered.iter().any(|file| file.path == name);
        let outline = Outline::recorded_among(folder, entry, has, progress)?;
        let weights = upstream.find(outline.weight_files.iter().map(String::as_str))?;
        let checkpoint = if streams {
            let open = |file: &RemoteFile, sha256: &str, progress: &dyn Progress| {
                Ok(Arc::new(Streamed::open(snapshot, file, sha256, progress)?) as Arc<dyn WeightFile>)
            };
            let opened = upstream.each(&weights, open, progress)?;
            Checkpoint::open_with(outline, |name| {
                opened.get(name).cloned().ok_or_else(|| upstream.lacks(name))
            })?
        } else {
            let missing = weights.iter().map(|file| snapshot.missing_bytes(file)).sum();
            disk::require(&[(&snapshot.disk_folder(), missing)]).map_err(|error| {
                error.with_hint("pass `--no-cache`, or set HF_HOME to a folder on another disk")
            })?;
            upstream.each(&weights, keep, progress)?;
            Checkpoint::open(outline)?
        };
        let digests = entry.source.files.clone();
        if let Some(name) = digests.keys().find(|&name| checkpoint.files().all(|read| read != name)) {
            return Err(upstream.contradicts(format!("does not use the recorded `{name}`")));
        }
        let count = text::count(digests.len(), "file");
        let time = text::duration(start.elapsed());
        let verb = if streams { "Streamed" } else { "Fetched" };
        progress.status(verb, &format!("{count} of {repo} in {time}, all with the recorded hashes"));
        Ok(Self { checkpoint, digests, _temporary: temporary })
    }
}

struct Upstream<'a> {
    snapshot: &'a Snapshot,
    repo: &'a str,
    recorded: &'a Digests,
}

impl Upstream<'_> {
    /// The repository's files with these names, which must be just those that the entry records.
    fn find<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<Vec<RemoteFile>> {
        let find = |name: &str| match (self.snapshot.file(name)?, self.recorded.get(name)) {
            (None, Some(_)) => Err(self.lacks(name)),
            (Some(_), None) => {
                Err(self.contradicts(format!("has `{name}`, which the entry does not record")))
            }
            (Some(file), Some(recorded)) if file.bytes != recorded.bytes => {
                Err(self.contradicts(format!("has {} bytes in `{name}`, not {}", file.bytes, recorded.bytes)))
            }
            (file, _) => Ok(file),
        };
        names.filter_map(|name| find(name).transpose()).collect()
    }

    /// Does `work` on several files at once, given each one's recorded hash.
    fn each<T: Send + Sync>(
        &self,
        files: &[RemoteFile],
        work: impl Fn(&RemoteFile, &str, &dyn Progress) -> Result<T> + Sync,
        progress: &dyn Progress,
    ) -> Result<BTreeMap<String, T>> {
        let work = &work;
        let results = files.iter().map(|_| OnceLock::new()).collect::<Vec<_>>();
        let jobs = files.iter().zip(&results).map(|(file, result)| -> Job {
            Box::new(move |progress| {
                let sha256 = &self.recorded[&file.path].sha256;
                // Where the Hub lists the recorded hash, other bytes are the network's fault, not the entry's.
                let is_listed = file.sha256.as_ref() == Some(sha256);
                let blame = |error| if is_listed { blame_network(error) } else { error };
                result.set(work(file, sha256, progress).map_err(blame)?).ok();
                Ok(())
            })
        });
        progress.begin("Fetching", files.iter().map(|file| file.bytes).sum());
        let done = jobs::run(jobs.collect(), DOWNLOADS_AT_ONCE, progress);
        progress.end();
        done?;
        Ok(files
            .iter()
            .zip(results)
            .filter_map(|(file, result)| Some((file.path.clone(), result.into_inner()?)))
            .collect())
    }

    fn lacks(&self, name: &str) -> Error {
        match self.snapshot.files() {
            Some(_) => self.contradicts(format!("has no `{name}`")),
            None => Error::environment(format!(
                "the cache or mirror that stands in for {} has no `{name}`",
                self.repo
            ))
            .with_hint("unset HF_HUB_OFFLINE and HF_ENDPOINT"),
        }
    }

    fn contradicts(&self, how: String) -> Error {
        Error::check(format!("{} at {} {how}", self.repo, text::short_hash(self.snapshot.commit())))
            .with_hint("the entry does not describe this source; if HF_ENDPOINT is a mirror, check it")
    }
}
