//! A bundle's files on the Hub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, ErrorKind, Progress, Result, files, text};
use d3pack_bundle::{Contents, scan_blocks};
use d3pack_hub::{Hub, RemoteFile, Settings, Snapshot, blame_network};
use d3pack_packager::inventory::{missing, require_same};
use d3pack_registry::format::Entry;
use d3pack_registry::{HubLocation, layout};

/// The Hub lists the SHA-256 of every file from 10 MB up, so only a mirror leaves a larger one without.
const SMALL_FILE_BYTES: u64 = 16 << 20;

/// One folder of a repository at one commit. No content is read twice.
pub struct Published {
    /// With the full commit as its revision.
    pub location: HubLocation,
    pub snapshot: Snapshot,
    pub files: BTreeMap<String, RemoteFile>,
    /// Whether the server gave a listing, and so a hash of its own for every file.
    pub is_listed: bool,
    streams_large_files: bool,
    downloaded: Mutex<BTreeMap<String, Vec<u8>>>,
}

/// The folders that hold an entry, given a repository's files. The root is `""`.
pub fn bundle_folders(files: &[RemoteFile]) -> BTreeSet<&str> {
    // What lies in a package belongs to the package's bundle, whatever it is called.
    let files = files.iter().filter(|file| !file.path.contains(".mlpackage/"));
    let split = files.map(|file| file.path.rsplit_once('/').unwrap_or(("", &file.path)));
    split.filter(|(_, name)| *name == layout::ENTRY).map(|(folder, _)| folder).collect()
}

/// `path` relative to `folder`, if it is inside.
pub fn within<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

impl Published {
    /// Refuses offline mode, in which the cache could pass for what is published now.
    pub fn open(given: &HubLocation, progress: &dyn Progress) -> Result<Self> {
        if Settings::from_env()?.offline {
            return Err(Error::environment(format!("cannot read `{given}`: offline mode is on"))
                .with_hint("unset HF_HUB_OFFLINE"));
        }
        progress.begin(&format!("Resolving {}", given.repo), 0);
        let published = Self::resolve(given)?;
        progress.end();
        progress.status("Resolved", &published.location());
        Ok(published)
    }

    /// Fixes the commit and finds the files, in the cache when offline.
    pub fn resolve(given: &HubLocation) -> Result<Self> {
        let snapshot = Hub::new(Settings::from_env()?)?.snapshot(&given.repo, &given.revision)?;
        let listing = snapshot.files();
        let mut published = Self {
            location: HubLocation { revision: snapshot.commit().into(), ..given.clone() },
            snapshot,
            files: BTreeMap::new(),
            is_listed: listing.is_some(),
            streams_large_files: false,
            downloaded: Mutex::default(),
        };
        let folders = bundle_folders(listing.as_deref().unwrap_or_default());
        match &listing {
            Some(listing) => published.take_from(listing, &folders),
            None => published.look_up_files()?,
        }
        if !published.files.contains_key(layout::ENTRY) {
            let places = folders.iter().map(|&folder| HubLocation { folder: folder.into(), ..given.clone() });
            let hint = match folders.is_empty() {
                true => "check the revision, and name a folder that `d3pack publish` wrote".into(),
                false => format!("choose among {}", text::join(places, ", ")),
            };
            return Err(Error::input(format!("`{given}` is not a bundle: it has no {}", layout::ENTRY))
                .with_hint(hint));
        }
        Ok(published)
    }

    /// The same, but a large file with no listed SHA-256 is downloaded to get one.
    pub fn streaming_large_files(self) -> Self {
        Self { streams_large_files: true, ..self }
    }

    /// Other bundles may lie below this one, and are no part of it.
    fn take_from(&mut self, listing: &[RemoteFile], folders: &BTreeSet<&str>) {
        let own = self.location.folder.as_str();
        let nested: Vec<_> =
            folders.iter().filter(|&&folder| folder != own && within(folder, own).is_some()).collect();
        let files =
            listing.iter().filter(|file| nested.iter().all(|folder| within(&file.path, folder).is_none()));
        self.files = files.filter_map(|file| Some((within(&file.path, own)?.into(), file.clone()))).collect();
    }

    /// A mirror with no listing can only be asked for the files that the entry names.
    fn look_up_files(&mut self) -> Result<()> {
        [layout::ENTRY, layout::CHECKSUMS, layout::SIGNATURE]
            .into_iter()
            .try_for_each(|path| self.look_up(path))?;
        if self.files.contains_key(layout::ENTRY)
            && let Ok(entry) = Entry::parse(&self.read(layout::ENTRY, files::MAX_JSON_BYTES)?, layout::ENTRY)
        {
            entry
                .files
                .keys()
                .filter(|path| files::is_contained(path))
                .try_for_each(|path| self.look_up(path))?;
        }
        Ok(())
    }

    fn look_up(&mut self, path: &str) -> Result<()> {
        let file = self.snapshot.file(&self.location.path_of(path))?;
        self.files.extend(file.map(|file| (path.to_owned(), file)));
        Ok(())
    }

    pub fn file(&self, path: &str) -> Result<&RemoteFile> {
        self.files.get(path).ok_or_else(|| missing(self, path))
    }

    /// The files that have been read, by path.
    pub fn downloaded(&self) -> MutexGuard<'_, BTreeMap<String, Vec<u8>>> {
        self.downloaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Puts the file at `target`, and leaves nothing there unless it is the `expected` one.
    pub fn download(
        &self,
        path: &str,
        expected: &FileDigest,
        target: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let file = self.file(path)?;
        if !self.is_listed && file.sha256.is_none() {
            // Only the entry's hash may be there to tell that a second try is needed.
            return self.snapshot.download_to(file, Some(&expected.sha256), target, progress).map(drop);
        }
        let found = self.snapshot.download_to(file, None, target, progress).map_err(blame_network)?;
        require_same(self, path, expected, &found).inspect_err(|_| drop(fs::remove_file(target)))
    }

    /// The content of `file`, if it has been read already under this path or another.
    fn at_hand(&self, path: &str, file: &RemoteFile) -> Option<Vec<u8>> {
        let downloaded = self.downloaded();
        let is_twin = |content: &&Vec<u8>| {
            self.is_listed
                && content.len() as u64 == file.bytes
                && self.snapshot.matches(file, content) == Ok(true)
        };
        downloaded.get(path).or_else(|| downloaded.values().find(is_twin)).cloned()
    }

    fn digest(&self, path: &str, progress: &dyn Progress) -> Result<FileDigest> {
        let file = self.file(path)?;
        match &file.sha256 {
            Some(sha256) => Ok(FileDigest { sha256: sha256.clone(), bytes: file.bytes }),
            None if file.bytes <= SMALL_FILE_BYTES => {
                Ok(FileDigest::of_bytes(&self.read(path, SMALL_FILE_BYTES)?))
            }
            None if self.streams_large_files => {
                self.snapshot.stream(file, None, &mut io::sink(), progress).map_err(blame_network)
            }
            None => Err(Error::environment(format!(
                "the server gives no SHA-256 for `{path}`, which is {}",
                text::size(file.bytes)
            ))
            .with_hint(
                "unset HF_ENDPOINT to ask the Hub itself, or use `d3pack pull`, which hashes every file",
            )),
        }
    }
}

impl Contents for Published {
    fn remedy(&self) -> &'static str {
        "if it was edited on the Hub, name an earlier commit with `@COMMIT`, or publish the bundle again"
    }

    fn location(&self) -> String {
        self.location.to_string()
    }

    fn paths(&self) -> BTreeSet<String> {
        self.files.keys().cloned().collect()
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        let file = self.file(path)?;
        let content = match self.at_hand(path, file).filter(|_| file.bytes <= limit) {
            Some(content) => content,
            None => self.snapshot.read(file, limit).map_err(blame_network)?,
        };
        self.downloaded().insert(path.into(), content.clone());
        Ok(content)
    }

    fn scan(&self, path: &str, take: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        let file = self.file(path)?;
        let ranges = self.snapshot.ranges(file);
        scan_blocks(file.bytes, |block, at| ranges.read_at(block, at), take)
    }

    /// A fault of the network ends the run, since every later file would wait out the same retries.
    fn digests(&self, paths: &[&str], progress: &dyn Progress) -> Vec<Result<FileDigest>> {
        progress.begin("Reading the small files", 0);
        let mut failure: Option<Error> = None;
        let digest = |path: &&str| {
            let digest = failure.clone().map_or_else(|| self.digest(path, progress), Err);
            failure = digest.clone().err().filter(|error| error.kind() == ErrorKind::Environment);
            digest
        };
        let digests = paths.iter().map(digest).collect();
        progress.end();
        digests
    }
}
