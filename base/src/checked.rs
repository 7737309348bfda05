//! What this machine has found to be true, so that it need not look again. Forgetting a fact is always safe.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::hash::{HashingWriter, sha256_hex};
use crate::{IoContext, Result};

/// In d3pack's cache. It holds an empty file for each fact, named by the fact's hash.
pub const FOLDER: &str = "checked";

/// What any write to a file, and any replacement of it, changes. So do a new link and a new mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    device: u64,
    inode: u64,
    bytes: u64,
    modified: (i64, i64),
    /// The inode's time of change, which unlike the other no program can set back.
    changed: (i64, i64),
}

impl Stamp {
    /// `path` names the file in an error.
    pub fn of(file: &File, path: &Path) -> Result<Self> {
        let metadata = file.metadata().reading(path)?;
        Ok(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            bytes: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }

    /// Whether the file system's clock has moved on since, so that another write would give another stamp.
    pub fn is_settled(&self) -> bool {
        let (seconds, nanoseconds) = self.changed;
        // A file system that keeps no fractions may count in steps of two seconds.
        let tick = Duration::from_millis(if nanoseconds == 0 { 3000 } else { 100 });
        let changed = Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed + tick)
    }
}

/// The files that some folders held at one moment.
#[derive(Clone, Default)]
pub struct Snapshot(Vec<(PathBuf, Option<Stamp>)>);

impl Snapshot {
    pub fn of<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Self {
        let files = folders.into_iter().flat_map(fs::read_dir).flatten().flatten().map(|file| file.path());
        Self(files.filter(|path| path.is_file()).map(|path| (path.clone(), Self::stamp(&path))).collect())
    }

    fn stamp(path: &Path) -> Option<Stamp> {
        Stamp::of(&File::open(path).ok()?, path).ok()
    }

    /// Whether none of them has changed since.
    pub fn is_current(&self) -> bool {
        self.0.iter().all(|(path, stamp)| Self::stamp(path) == *stamp)
    }
}

/// Where there is no cache, or it cannot be written, nothing is remembered.
#[derive(Clone)]
pub struct Facts(Option<PathBuf>);

impl Facts {
    pub fn in_cache(cache: Result<PathBuf>) -> Self {
        Self(cache.ok().map(|cache| cache.join(FOLDER)))
    }

    pub fn has(&self, fact: &str) -> bool {
        self.0.as_ref().is_some_and(|folder| folder.join(sha256_hex(fact.as_bytes())).exists())
    }

    /// Whether the open file has this SHA-256. It is read unless it was found to, and has not changed since.
    pub fn file_matches(&self, mut file: &File, path: &Path, sha256: &str) -> Result<bool> {
        let stamp = Stamp::of(file, path)?;
        let is_settled = stamp.is_settled();
        let fact = format!("the file {stamp:?} has the SHA-256 {sha256}");
        if self.has(&fact) {
            return Ok(true);
        }
        let mut hasher = HashingWriter::new(io::sink());
        file.rewind().reading(path)?;
        io::copy(&mut BufReader::with_capacity(256 << 10, file), &mut hasher).reading(path)?;
        let matches = hasher.finish().1.sha256 == sha256;
        if matches && is_settled {
            self.remember(&fact);
        }
        Ok(matches)
    }

    pub fn remember(&self, fact: &str) {
        if let Some(folder) = &self.0 {
            let _ = fs::create_dir_all(folder)
                .and_then(|()| fs::write(folder.join(sha256_hex(fact.as_bytes())), ""));
        }
    }
}
