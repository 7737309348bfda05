//! One repository's folder in the cache, laid out as `huggingface_hub` lays it out.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use d3pack_base::hash::sha256_hex;
use d3pack_base::{IoContext, Result, files};

use crate::entry::{Entry, HubHash};
use crate::listing::Listing;
use crate::names::is_git_hash;
use crate::wait::{Obstacle, TICK, Waiter};

const MAX_REF_BYTES: u64 = 1024;
const SHORTEST_HASH: usize = 5;
/// A shorter wait for a lock is not worth a line.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);
/// Tells backup tools to skip the folder.
const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

pub(crate) struct RepoCache {
    root: PathBuf,
    folder: PathBuf,
    locks: PathBuf,
}

/// Where one file of one commit lives, or will.
pub(crate) struct Places {
    /// Its name in the snapshot: a link to the blob, or the content where links do not work.
    pub link: PathBuf,
    /// Known beforehand only when the Hub gave a hash.
    pub blob: Option<PathBuf>,
    pub partial: PathBuf,
    pub lock: PathBuf,
}

impl RepoCache {
    pub fn new(root: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        Self { root: root.into(), folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn lock_path(&self, key: &str) -> PathBuf {
        self.locks.join(format!("{key}.lock"))
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, name: &str) -> PathBuf {
        self.folder.join("blobs").join(name)
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.folder.join("trees").join(format!("{commit}.json"))
    }

    pub fn places(&self, commit: &str, path: &str, entry: &Entry) -> Places {
        let hash = entry.hash.as_ref().map(HubHash::as_str);
        let key = hash.map_or_else(|| sha256_hex(format!("{commit}/{path}").as_bytes()), str::to_owned);
        Places {
            link: self.snapshot(commit).join(path),
            blob: hash.map(|hash| self.blob(hash)),
            partial: self.blob(&format!("{key}.incomplete")),
            lock: self.lock_path(&key),
        }
    }

    /// The cached commits that `revision` may name: a saved ref's, else those that start with it.
    pub fn commits_named(&self, revision: &str) -> Vec<String> {
        let saved = files::read(&self.folder.join("refs").join(revision), MAX_REF_BYTES).unwrap_or_default();
        let saved = String::from_utf8_lossy(saved.trim_ascii());
        let start = if is_git_hash(&saved) { saved.into_owned() } else { revision.to_ascii_lowercase() };
        let commits: BTreeSet<String> = (["snapshots", "trees"].into_iter())
            .flat_map(|folder| fs::read_dir(self.folder.join(folder)).into_iter().flatten().flatten())
            .map(|entry| entry.file_name().to_string_lossy().trim_end_matches(".json").to_owned())
            .filter(|commit| {
                is_git_hash(commit) && start.len() >= SHORTEST_HASH && commit.starts_with(&start)
            })
            .collect();
        commits.into_iter().collect()
    }

    pub fn listing(&self, commit: &str) -> Option<Listing> {
        Listing::from_saved(&files::read(&self.listing_path(commit), files::MAX_JSON_BYTES).ok()?)
    }

    /// The hash in the name of the blob that a snapshot's file links to.
    pub fn linked_hash(&self, commit: &str, path: &str) -> Option<HubHash> {
        // One step only: the blob may link on into a shared store, where names are Xet hashes.
        let target = fs::read_link(self.snapshot(commit).join(path)).ok()?;
        HubHash::from_name(target.file_name()?.to_str()?, commit)
    }

    // Refs, listings and absences only serve later runs, so a read-only cache does without them.

    pub fn save_ref(&self, revision: &str, commit: &str) {
        if self.prepare(commit).is_ok() {
            write_whole(&self.folder.join("refs").join(revision), commit.as_bytes()).ok();
        }
    }

    pub fn save_listing(&self, commit: &str, listing: &Listing) {
        if self.prepare(commit).is_ok() {
            write_whole(&self.listing_path(commit), files::json_bytes(listing).as_slice()).ok();
        }
    }

    pub fn forget_listing(&self, commit: &str) {
        fs::remove_file(self.listing_path(commit)).ok();
    }

    pub fn save_absence(&self, commit: &str, path: &str) {
        if self.prepare(commit).is_ok() {
            write_whole(&self.folder.join(".no_exist").join(commit).join(path), io::empty()).ok();
        }
    }

    /// Makes the snapshot's folder. The official client calls a repository without it corrupt.
    pub fn prepare(&self, commit: &str) -> io::Result<()> {
        fs::create_dir_all(self.snapshot(commit))?;
        let tag = self.root.join("CACHEDIR.TAG");
        if !tag.exists() {
            write_whole(&tag, CACHE_TAG.as_bytes()).ok();
        }
        Ok(())
    }

    /// Makes `path` in the snapshot lead to `blob`, by a relative link so that the cache can move.
    pub fn link(&self, commit: &str, path: &str, blob: &Path) -> Result<()> {
        let link = self.snapshot(commit).join(path);
        let up = "../".repeat(path.split('/').count() + 1);
        let target = Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default());
        create_parent(&link).writing(&link)?;
        remove(&link)?;
        if symlink(&target, &link).is_ok() {
            return Ok(());
        }
        File::open(blob).and_then(|content| write_whole(&link, content)).writing(&link)?;
        self.mark(&link, &link)
    }
}

/// Waits for the lock that the official client also takes. Closing the file releases it.
pub(crate) fn lock(path: &Path, waiter: &Waiter) -> Result<File> {
    let start = Instant::now();
    loop {
        if let Some(file) = try_lock(path)? {
            return Ok(file);
        }
        if start.elapsed() >= NOTABLE_WAIT {
            waiter
                .announce(Obstacle::Lock, &format!("for another download, which holds `{}`", path.display()));
        }
        waiter.sleep(TICK)?;
    }
}

/// [`lock`], or None if someone holds it.
pub(crate) fn try_lock(path: &Path) -> Result<Option<File>> {
    create_parent(path).writing(path)?;
    loop {
        let opened = File::options().append(true).create(true).open(path);
        // Another user's lock file can be locked without the right to write to it.
        let file = opened.or_else(|cause| File::open(path).map_err(|_| cause)).writing(path)?;
        match file.try_lock().map_err(io::Error::from) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            // Some network file systems have no locks. Every fetch still hashes the file.
            Err(cause) if cause.kind() == io::ErrorKind::Unsupported => return Ok(Some(file)),
            locked => locked.writing(path)?,
        }
        // Python's `filelock` may delete the file as it lets go, leaving us a lock that nobody else sees.
        if is_at(&file, path) {
            return Ok(Some(file));
        }
    }
}

/// Removes a file or a link, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.writing(path),
    }
}

/// The length of the regular file that `path` leads to.
pub(crate) fn length(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len())
}

pub(crate) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Writes beside `path` and renames, so that no reader sees half a file.
pub(crate) fn write_whole(path: &Path, mut content: impl Read) -> io::Result<()> {
    create_parent(path)?;
    // `File::create_new` follows the umask, which a cache shared between users needs.
    let mut file =
        tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |path| File::create_new(path))?;
    io::copy(&mut content, file.as_file_mut())?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_target: &Path, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(unix)]
fn is_at(file: &File, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|found| (found.dev(), found.ino()));
    identity(file.metadata()) == identity(fs::metadata(path))
}

#[cfg(not(unix))]
fn is_at(_file: &File, path: &Path) -> bool {
    path.exists()
}
