//! Gets one file from the cache or the Hub, and decides what is kept.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, IoContext, Result};

use crate::cache::{self, Places, RepoCache};
use crate::download::{self, Download, OFFLINE_HINT, Verdict};
use crate::entry::{Entry, wrong_length};
use crate::meter::Meter;
use crate::remote::Remote;

/// A file that arrives damaged twice is wrong at its source.
const DOWNLOADS_OF_DAMAGED_FILE: usize = 2;

/// A file in the cache, checked just now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    /// Its place in the snapshot's folder, usually a symbolic link.
    pub path: PathBuf,
    /// Its SHA-256 and length.
    pub digest: FileDigest,
    /// False when the cache already had all of it.
    pub downloaded: bool,
}

pub(crate) struct Fetch<'a> {
    pub cache: &'a RepoCache,
    /// None when offline.
    pub remote: Option<&'a Remote>,
    pub commit: &'a str,
    pub path: &'a str,
    pub entry: &'a Entry,
    pub pin: Option<&'a str>,
    pub meter: Meter<'a>,
}

/// Cached files found wanting, so that none is hashed twice unless it has since been replaced.
#[derive(Default)]
struct Rejected {
    files: Vec<(PathBuf, Option<SystemTime>)>,
    reason: Option<String>,
}

impl Fetch<'_> {
    pub fn run(&self) -> Result<Fetched> {
        let places = self.places();
        let (digest, downloaded) = self.obtain(&places)?;
        self.check_pin(&digest.sha256)?;
        Ok(Fetched { path: places.link, digest, downloaded })
    }

    pub fn by_way_of<'b>(&'b self, remote: &'b Remote) -> Download<'b> {
        Download { remote, commit: self.commit, path: self.path, entry: self.entry, meter: &self.meter }
    }

    pub fn places(&self) -> Places {
        self.cache.places(self.commit, self.path, self.entry)
    }

    /// The entry for a cached copy. Where the Hub gave no hash, the blob's name records what was downloaded.
    pub fn cached_entry(&self) -> Entry {
        let hash = self.entry.hash.clone().or_else(|| self.cache.linked_hash(self.commit, self.path));
        Entry { bytes: self.entry.bytes, hash }
    }

    /// The digest of the snapshot's copy, if it is there and sound.
    pub fn cached_digest(&self) -> Result<Option<FileDigest>> {
        self.examine(&self.places().link, &mut Rejected::default())
    }

    pub fn check_pin(&self, sha256: &str) -> Result<()> {
        match self.pin {
            Some(pin) if pin != sha256 => Err(Error::check(format!(
                "not the pinned file: expected sha256 {pin}, but commit {} has {sha256}",
                self.commit
            ))
            .with_hint("check the revision, and that HF_ENDPOINT serves the original repository")),
            _ => Ok(()),
        }
    }

    fn obtain(&self, places: &Places) -> Result<(FileDigest, bool)> {
        // A whole file needs no lock, so a read-only cache works.
        let mut rejected = Rejected::default();
        if let Some(digest) = self.examine(&places.link, &mut rejected)? {
            return Ok((digest, false));
        }
        let has_blob = places.blob.as_ref().is_some_and(|blob| blob.exists());
        if self.remote.is_none() && !has_blob {
            return Err(offline_error(rejected.reason));
        }

        let _lock = match cache::try_lock(&places.lock).map_err(|error| unwritable(error, &rejected))? {
            Some(lock) => lock,
            None => cache::lock(&places.lock, &self.meter.waiter)?,
        };
        // Whoever held the lock may have done the work.
        if let Some(digest) = self.examine(&places.link, &mut rejected)? {
            return Ok((digest, false));
        }
        if let Some(blob) = &places.blob {
            if let Some(digest) = self.examine(blob, &mut rejected)? {
                self.cache.link(self.commit, self.path, blob)?;
                return Ok((digest, false));
            }
            cache::remove(blob).map_err(|error| unwritable(error, &rejected))?;
        }
        match self.remote {
            Some(remote) => Ok((self.download(remote, places)?, true)),
            None => Err(offline_error(rejected.reason)),
        }
    }

    /// The digest of the cached file at `path`, if it is there and sound.
    fn examine(&self, path: &Path, rejected: &mut Rejected) -> Result<Option<FileDigest>> {
        let (Some(length), Ok(real_path)) = (cache::length(path), path.canonicalize()) else {
            return Ok(None);
        };
        let mut file = match File::open(&real_path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.reading(path)?,
        };
        let identity = (real_path, file.metadata().and_then(|metadata| metadata.modified()).ok());
        if rejected.files.contains(&identity) {
            return Ok(None);
        }
        let entry = self.cached_entry();
        let verdict = if length == entry.bytes {
            download::hash(&mut file, path, &entry, &self.meter)?.finish()
        } else {
            Err(wrong_length(entry.bytes, length))
        };
        match verdict.and_then(|digest| self.vouched_for(digest)) {
            Ok(digest) => Ok(Some(digest)),
            Err(reason) => {
                rejected.files.push(identity);
                rejected.reason = Some(reason);
                Ok(None)
            }
        }
    }

    /// Without a hash from the Hub only the pin can reveal damage, so a mismatch counts as that.
    fn vouched_for(&self, digest: FileDigest) -> Verdict {
        match self.pin {
            Some(pin) if self.entry.hash.is_none() && pin != digest.sha256 => {
                Err(format!("expected the pinned sha256 {pin}, found {}", digest.sha256))
            }
            _ => Ok(digest),
        }
    }

    fn download(&self, remote: &Remote, places: &Places) -> Result<FileDigest> {
        self.cache.prepare(self.commit).writing(self.cache.root())?;
        let cache = self.cache;
        let partial = &places.partial;
        // A partial file that another tool began is resumed, but is not ours to clear.
        let claim = || if cache::length(partial) == Some(0) { cache.mark(partial, partial) } else { Ok(()) };
        let digest = (self.until_sound(|| self.download_once(remote, partial, claim)))
            .inspect_err(|_| cache.unmark_if_gone(partial))?;
        let blob = places.blob.clone().unwrap_or_else(|| cache.blob(&digest.sha256));
        // Without a hash from the Hub, it shows only now that another tool has this blob already.
        if !blob.exists() || cache.owned_bytes(&blob).is_some() {
            cache.mark(&blob, partial)?;
        }
        fs::rename(partial, &blob).writing(&blob)?;
        cache.unmark_if_gone(partial);
        cache.link(self.commit, self.path, &blob)?;
        Ok(digest)
    }

    /// [`Download::complete`], leaving no file that is damaged or has nothing to resume.
    pub fn download_once(
        &self,
        remote: &Remote,
        partial: &Path,
        opened: impl FnOnce() -> Result<()>,
    ) -> Result<Verdict> {
        let verdict = self.by_way_of(remote).complete(partial, opened).inspect_err(|_| {
            if cache::length(partial) == Some(0) {
                cache::remove(partial).ok();
            }
        })?;
        let verdict = verdict.and_then(|digest| self.vouched_for(digest));
        if verdict.is_err() {
            cache::remove(partial)?;
        }
        Ok(verdict)
    }

    /// Repeats a download that arrives damaged.
    pub fn until_sound<T>(&self, mut download: impl FnMut() -> Result<Verdict<T>>) -> Result<T> {
        let mut damage = String::new();
        for _ in 0..DOWNLOADS_OF_DAMAGED_FILE {
            match download()? {
                Ok(sound) => return Ok(sound),
                Err(reason) => damage = reason,
            }
        }
        Err(self.damaged("the download was wrong twice and has been discarded", &damage))
    }

    pub fn damaged(&self, outcome: &str, damage: &str) -> Error {
        // The saved listing may be the one at fault, and would otherwise be believed for ever.
        self.cache.forget_listing(self.commit);
        Error::check(format!("{outcome}: {damage}"))
            .with_hint("try again; if it persists, check the revision and any proxy or mirror (HF_ENDPOINT)")
    }
}

pub(crate) fn offline_error(damage: Option<String>) -> Error {
    let error = match damage {
        Some(reason) => {
            Error::check(format!("the cached copy is damaged ({reason}), and offline mode is on"))
        }
        None => Error::environment("not in the cache, and offline mode is on"),
    };
    error.with_hint(OFFLINE_HINT)
}

/// Adds to a failure to write the reason why writing was needed, if that was damage.
fn unwritable(error: Error, rejected: &Rejected) -> Error {
    let error = error.with_hint("set HF_HUB_CACHE to a folder that you can write to");
    match &rejected.reason {
        Some(reason) => error.at(format_args!("the cached copy is damaged ({reason})")),
        None => error,
    }
}
