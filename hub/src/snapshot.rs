//! The client, and a repository fixed at one commit.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use d3pack_base::hash::is_hex;
use d3pack_base::{Error, Progress, Result};

use crate::cache::{self, RepoCache};
use crate::download::OFFLINE_HINT;
use crate::entry::Entry;
use crate::fetch::{Fetch, Fetched};
use crate::http::Http;
use crate::listing::Listing;
use crate::meter::Meter;
use crate::remote::{Lookup, Remote};
use crate::wait::Waiter;
use crate::{RangeReader, Settings, names};

/// A connection to the Hub and its cache.
#[derive(Clone, derive_more::Debug)]
#[debug("Hub({cache_root:?})")]
pub struct Hub {
    /// None when offline, so that no request can be made.
    http: Option<Arc<Http>>,
    cache_root: PathBuf,
}

/// A model repository at one commit. Threads may share it.
#[derive(derive_more::Debug)]
#[debug("Snapshot({repo}@{commit})")]
pub struct Snapshot {
    repo: String,
    commit: String,
    /// Empty, or the sub-folder that paths are relative to, with a `/` at its end.
    prefix: String,
    /// That of the prefix.
    folder: PathBuf,
    cache: RepoCache,
    remote: Option<Remote>,
    listing: Option<Listing>,
    /// The name that the commit was asked for by. Offline tools follow it, so it moves only with a fetched file.
    unsaved_ref: Mutex<Option<String>>,
    /// The answers about single files, when there is no listing.
    looked_up: Mutex<HashMap<String, Option<Entry>>>,
}

/// A file of a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteFile {
    /// Its path in the repository.
    pub path: String,
    /// Its length.
    pub bytes: u64,
    /// The Hub's SHA-256 of its content, known for LFS files.
    pub sha256: Option<String>,
}

impl RemoteFile {
    fn new(path: &str, entry: &Entry) -> Self {
        Self { path: path.into(), bytes: entry.bytes, sha256: entry.sha256().map(str::to_owned) }
    }
}

impl Hub {
    /// Checks the settings. Nothing is requested or written yet.
    pub fn new(settings: Settings) -> Result<Self> {
        let http = if settings.offline { None } else { Some(Arc::new(Http::new(&settings)?)) };
        Ok(Self { http, cache_root: settings.cache })
    }

    /// The cache's root, which holds the `models--*` folders. It may not exist yet.
    pub fn cache_folder(&self) -> &Path {
        &self.cache_root
    }

    /// None when offline.
    pub(crate) fn remote(&self, repo: &str) -> Option<Remote> {
        self.http.clone().map(|http| Remote { http, repo: repo.into() })
    }

    /// Fixes `repo` at the commit that `revision` names, and lists its files.
    ///
    /// A full hash whose listing is cached needs no request, since a commit never changes.
    pub fn snapshot(&self, repo: &str, revision: &str) -> Result<Snapshot> {
        names::check_repo(repo)?;
        names::check_revision(revision)?;
        let cache = RepoCache::new(&self.cache_root, repo);
        let remote = self.remote(repo);
        let full_hash = Some(revision.to_ascii_lowercase()).filter(|hash| names::is_git_hash(hash));
        let commit = match (&remote, &full_hash) {
            (None, _) => cached_commit(&cache, repo, revision)?,
            (Some(_), Some(commit)) => commit.clone(),
            (Some(remote), None) => remote.resolve(revision)?,
        };
        let mut listing = cache.listing(&commit);
        if let Some(remote) = remote.as_ref().filter(|_| listing.is_none()) {
            listing = remote
                .list(&commit, &Waiter::silent())?
                .inspect(|listing| cache.save_listing(&commit, listing));
        }
        let unsaved_ref = Mutex::new((remote.is_some() && full_hash.is_none()).then(|| revision.into()));
        let folder = cache.snapshot(&commit);
        Ok(Snapshot {
            repo: repo.into(),
            commit,
            prefix: String::new(),
            folder,
            cache,
            remote,
            listing,
            unsaved_ref,
            looked_up: Mutex::default(),
        })
    }
}

fn cached_commit(cache: &RepoCache, repo: &str, revision: &str) -> Result<String> {
    match cache.commits_named(revision).as_slice() {
        [commit] => Ok(commit.clone()),
        [] => Err(Error::environment(format!(
            "`{repo}` at `{revision}` is not in the cache `{}`, and offline mode is on",
            cache.root().display()
        ))
        .with_hint(OFFLINE_HINT)),
        _ => Err(Error::input(format!("several cached commits of `{repo}` start with `{revision}`"))
            .with_hint("give more of the hash")),
    }
}

impl Snapshot {
    /// The same with only this sub-folder in sight, and paths relative to it. `""` is the whole repository.
    pub fn within(mut self, folder: &str) -> Result<Self> {
        if !folder.is_empty() {
            names::check_path(folder)?;
            self.prefix += &format!("{folder}/");
            self.folder.push(folder);
        }
        Ok(self)
    }

    /// The full commit hash.
    pub fn commit(&self) -> &str {
        &self.commit
    }

    /// The cache's `snapshots/COMMIT` folder, where fetched files appear under their own paths.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// An existing folder on the disk that [`Self::fetch`] fills, for asking how much room there is.
    pub fn disk_folder(&self) -> PathBuf {
        let blobs = self.cache.folder().join("blobs");
        blobs.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(".")).into()
    }

    /// Every file, sorted by path. None when neither the server nor the cache has a listing.
    pub fn files(&self) -> Option<Vec<RemoteFile>> {
        let inside =
            |(path, entry): (&str, Entry)| Some(RemoteFile::new(path.strip_prefix(&self.prefix)?, &entry));
        Some(self.listing.as_ref()?.entries().filter_map(inside).collect())
    }

    /// The file at `path`, or None if the repository has none.
    ///
    /// Without a listing (see [`Self::files`]), None means only that the mirror, or offline the cache, lacks it.
    pub fn file(&self, path: &str) -> Result<Option<RemoteFile>> {
        let entry = self.entry(&self.in_repo(path)).map_err(|error| error.at(self.place(path)))?;
        Ok(entry.map(|entry| RemoteFile::new(path, &entry)))
    }

    /// What [`Self::fetch`] has still to download. It goes by lengths, so it does not see damage.
    pub fn missing_bytes(&self, file: &RemoteFile) -> u64 {
        let path = self.in_repo(&file.path);
        let Ok(Some(entry)) = self.entry(&path) else { return file.bytes };
        let places = self.cache.places(&self.commit, &path, &entry);
        if places.blob.iter().chain([&places.link]).any(|path| cache::length(path) == Some(entry.bytes)) {
            return 0;
        }
        cache::length(&places.partial).and_then(|held| entry.bytes.checked_sub(held)).unwrap_or(entry.bytes)
    }

    /// Brings `file` into the cache if need be, and checks it against the Hub's hash and `expected_sha256`.
    ///
    /// A successful call advances `progress` by exactly the file's length. The bar is the caller's to begin
    /// and end. A long wait, for a rate limit or a lock, leaves one `status` line.
    pub fn fetch(
        &self,
        file: &RemoteFile,
        expected_sha256: Option<&str>,
        progress: &dyn Progress,
    ) -> Result<Fetched> {
        let fetched = self.with_fetch(file, expected_sha256, progress, |fetch| fetch.run())?;
        if let Some(name) = self.unsaved_ref.lock().unwrap_or_else(PoisonError::into_inner).take() {
            self.cache.save_ref(&name, &self.commit);
        }
        Ok(fetched)
    }

    /// A handle for reading parts of `file` straight from the Hub. Nothing is requested yet.
    pub fn ranges(&self, file: &RemoteFile) -> RangeReader {
        RangeReader::new(
            self.remote.clone(),
            &self.commit,
            self.in_repo(&file.path),
            file.bytes,
            self.place(&file.path),
        )
    }

    /// Runs `job` on `file`, once the listing agrees with `pin`, and names the file in any error.
    pub(crate) fn with_fetch<T>(
        &self,
        file: &RemoteFile,
        pin: Option<&str>,
        progress: &dyn Progress,
        job: impl FnOnce(&Fetch) -> Result<T>,
    ) -> Result<T> {
        self.with_path(&self.in_repo(&file.path), pin, progress, job)
            .map_err(|error| error.at(self.place(&file.path)))
    }

    fn with_path<T>(
        &self,
        path: &str,
        pin: Option<&str>,
        progress: &dyn Progress,
        job: impl FnOnce(&Fetch) -> Result<T>,
    ) -> Result<T> {
        let pin = pin.map(str::to_ascii_lowercase);
        if let Some(pin) = pin.as_ref().filter(|pin| !is_hex(pin, 64)) {
            return Err(Error::input(format!("`{}` is not a SHA-256", pin.escape_debug()))
                .with_hint("give all 64 hex digits"));
        }
        let entry = self.entry(path)?.ok_or_else(|| {
            Error::input(format!("commit {} has no such file", self.commit))
                .with_hint("check the path and the revision")
        })?;
        let cache = &self.cache;
        let remote = self.remote.as_ref();
        let commit = self.commit();
        let meter = Meter::new(progress, entry.bytes);
        let fetch = Fetch { cache, remote, commit, path, entry: &entry, pin: pin.as_deref(), meter };
        entry.sha256().map_or(Ok(()), |listed| fetch.check_pin(listed))?;
        job(&fetch)
    }

    fn entry(&self, path: &str) -> Result<Option<Entry>> {
        names::check_path(path)?;
        if let Some(listing) = &self.listing {
            return Ok(listing.get(path));
        }
        if let Some(known) = self.looked_up().get(path) {
            return Ok(known.clone());
        }
        let Some(remote) = &self.remote else { return self.cached_entry(path) };
        let entry = match remote.look_up(&self.commit, path)? {
            Lookup::Found(entry) => Some(entry),
            Lookup::Absent { certain } => {
                if certain {
                    self.cache.save_absence(&self.commit, path);
                }
                None
            }
        };
        self.looked_up().insert(path.into(), entry.clone());
        Ok(entry)
    }

    /// What the snapshot's folder alone says about `path`.
    fn cached_entry(&self, path: &str) -> Result<Option<Entry>> {
        let link = self.cache.snapshot(&self.commit).join(path);
        match cache::length(&link) {
            Some(bytes) => Ok(Some(Entry { bytes, hash: self.cache.linked_hash(&self.commit, path) })),
            None if link.is_symlink() => {
                Err(Error::environment("its content is gone from the cache, and offline mode is on")
                    .with_hint(OFFLINE_HINT))
            }
            None => Ok(None),
        }
    }

    fn looked_up(&self) -> MutexGuard<'_, HashMap<String, Option<Entry>>> {
        self.looked_up.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn in_repo(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    fn place(&self, path: &str) -> String {
        format!("`{}` of `{}`", self.in_repo(path).escape_debug(), self.repo)
    }
}
