//! A bundle on a server that has no listing and no hashes, so that its entry has to give both.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use d3pack_base::hash::FileDigest;
use d3pack_base::{IoContext, Progress, Result, files};
use d3pack_bundle::Contents;
use d3pack_registry::format::Entry;
use d3pack_registry::layout;

use crate::install::{Installation, Wanted};
use crate::inventory::require_same;

/// The rest of one file, to append to the start that `file` holds.
pub struct Transfer<'a> {
    pub path: &'a str,
    pub file: &'a Path,
    /// Its length if `total` is known, and otherwise the most that it may have.
    pub limit: u64,
    /// The bytes of the files before it, and of all that are fetched. Both are 0 until that is known.
    pub done: u64,
    pub total: u64,
}

/// Does the networking.
pub type Fetch<'a> = dyn Fn(&Transfer) -> Result<()> + Sync + 'a;

pub struct Served<'a> {
    location: String,
    fetch: &'a Fetch<'a>,
    read: Mutex<BTreeMap<String, Vec<u8>>>,
}

impl<'a> Served<'a> {
    pub fn new(location: String, fetch: &'a Fetch<'a>) -> Self {
        Self { location, fetch, read: Mutex::default() }
    }

    /// The files that have been read, by path.
    pub fn small_files(&self) -> MutexGuard<'_, BTreeMap<String, Vec<u8>>> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fetches and checks all that the installation lacks. `progress` is of the checking.
    pub fn download(&self, installation: &Installation, progress: &dyn Progress) -> Result<()> {
        let wanted = installation.wanted();
        let total = Wanted::bytes(&wanted);
        let mut done = 0;
        for file in &wanted {
            let partial = installation.partial(file.digest);
            self.complete(
                file,
                &Transfer { path: file.path, file: &partial, limit: file.digest.bytes, done, total },
                progress,
            )?;
            done += file.digest.bytes;
        }
        Ok(())
    }

    fn complete(&self, wanted: &Wanted, transfer: &Transfer, progress: &dyn Progress) -> Result<()> {
        let partial = transfer.file;
        loop {
            let opened = File::options().append(true).create(true).open(partial);
            let had = opened.and_then(|file| file.metadata()).writing(partial)?.len();
            if had < wanted.digest.bytes {
                (self.fetch)(transfer)?;
            }
            let Err(wrong) =
                require_same(self, wanted.path, wanted.digest, &FileDigest::of_file(partial, progress)?)
            else {
                return fs::rename(partial, &wanted.target).writing(&wanted.target);
            };
            fs::remove_file(partial).writing(partial)?;
            // What an earlier attempt left may be the damaged part.
            if had == 0 {
                return Err(wrong);
            }
        }
    }
}

impl Contents for Served<'_> {
    fn location(&self) -> String {
        self.location.clone()
    }

    fn paths(&self) -> BTreeSet<String> {
        let read = self.small_files();
        let entry = read.get(layout::ENTRY).and_then(|bytes| Entry::parse(bytes, layout::ENTRY).ok());
        let listed = entry.into_iter().flat_map(|entry| entry.files.into_keys());
        listed
            .chain([layout::ENTRY, layout::CHECKSUMS].map(String::from))
            .chain(read.keys().cloned())
            .collect()
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        if let Some(content) = self.small_files().get(path) {
            return Ok(content.clone());
        }
        let file = tempfile::NamedTempFile::new().writing(&std::env::temp_dir())?;
        (self.fetch)(&Transfer { path, file: file.path(), limit, done: 0, total: 0 })?;
        let content = files::read(file.path(), limit)?;
        self.small_files().insert(path.into(), content.clone());
        Ok(content)
    }

    fn digests(&self, paths: &[&str], _: &dyn Progress) -> Vec<Result<FileDigest>> {
        paths.iter().map(|path| Ok(FileDigest::of_bytes(&self.read(path, files::MAX_JSON_BYTES)?))).collect()
    }

    fn remedy(&self) -> &'static str {
        "check the address and the revision, or publish the bundle again"
    }
}
