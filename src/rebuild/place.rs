//! Somewhere that a bundle's own files are kept.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, IoContext, Progress, Result, files};
use d3pack_hub::{Hub, RemoteFile, Settings, Snapshot};
use d3pack_packager::verify::{self, Contents, Finding, Folder, Options};
use d3pack_registry::entry::CheckLevel;
use d3pack_registry::{Entry, HubLocation, layout};

pub enum Place {
    Folder(PathBuf),
    Hub(Box<Published>),
}

impl Place {
    pub fn name(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Hub(published) => published.location(),
        }
    }

    pub fn entry(&self) -> Result<Entry> {
        Entry::parse(&self.read(layout::ENTRY)?, &format!("{}/{}", self.name(), layout::ENTRY))
    }

    /// A whole small file.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        match self {
            Self::Folder(folder) => files::read(&folder.join(path), files::MAX_JSON_BYTES),
            Self::Hub(published) => published.read(path, files::MAX_JSON_BYTES),
        }
    }

    /// Gives a file to `take` in large blocks, until it ends or `take` returns false.
    pub fn scan(&self, path: &str, mut take: impl FnMut(&[u8]) -> bool) -> Result<()> {
        const BLOCK_BYTES: u64 = 16 << 20;
        let mut scan = |length: u64, read_at: &dyn Fn(&mut [u8], u64) -> Result<()>| {
            let mut block = Vec::new();
            for offset in (0..length).step_by(BLOCK_BYTES as usize) {
                block.resize(BLOCK_BYTES.min(length - offset) as usize, 0);
                read_at(&mut block, offset)?;
                if !take(&block) {
                    break;
                }
            }
            Ok(())
        };
        match self {
            Self::Folder(folder) => {
                let path = &folder.join(path);
                let file = files::open(path)?;
                scan(file.metadata().reading(path)?.len(), &|block, at| {
                    file.read_exact_at(block, at).reading(path)
                })
            }
            Self::Hub(published) => {
                let file = published.file(path)?;
                let ranges = published.snapshot.ranges(file);
                scan(file.bytes, &|block, at| ranges.read_at(block, at))
            }
        }
    }

    /// What keeps the files here from being the bundle that has this digest.
    pub fn findings(&self, digest: &str, progress: &dyn Progress) -> Result<Vec<Finding>> {
        let options = Options { expect_digest: Some(digest.into()), ..Options::new(CheckLevel::None) };
        let (report, _) = match self {
            Self::Folder(folder) => verify::verify_listing(&Folder::open(folder)?, &options, progress),
            Self::Hub(published) => verify::verify_listing(&**published, &options, progress),
        }?;
        Ok(report.findings)
    }
}

/// A bundle on the Hub, fixed at one commit.
pub struct Published {
    location: HubLocation,
    snapshot: Snapshot,
    /// By their paths in the bundle.
    files: BTreeMap<String, RemoteFile>,
}

impl Published {
    pub fn open(location: &HubLocation) -> Result<Self> {
        let snapshot = Hub::new(Settings::from_env()?)?.snapshot(&location.repo, &location.revision)?;
        let entry_file = snapshot.file(&location.path_of(layout::ENTRY))?.ok_or_else(|| {
            Error::input(format!("`{location}` is not a bundle: it has no {}", layout::ENTRY))
                .with_hint("check the revision, and name the bundle's own folder")
        })?;
        let listed = match snapshot.files() {
            Some(listed) => listed,
            // A mirror with no listing is asked about each file that should be there.
            None => {
                let entry = Entry::parse(&snapshot.read(&entry_file, files::MAX_JSON_BYTES)?, layout::ENTRY)?;
                let paths = entry.files.keys().map(String::as_str).chain([layout::ENTRY, layout::CHECKSUMS]);
                paths
                    .filter_map(|path| snapshot.file(&location.path_of(path)).transpose())
                    .collect::<Result<_>>()?
            }
        };
        let prefix = location.path_of("");
        let inside = |file: RemoteFile| Some((file.path.strip_prefix(&prefix)?.to_owned(), file));
        let mut files: BTreeMap<_, _> = listed.into_iter().filter_map(inside).collect();
        let nested = files.keys().filter_map(|path| path.strip_suffix(layout::ENTRY));
        let other_bundles: Vec<_> = nested
            .filter(|folder| folder.ends_with('/') && !folder.contains(".mlpackage/"))
            .map(String::from)
            .collect();
        files.retain(|path, _| !other_bundles.iter().any(|folder| path.starts_with(folder)));
        let location = HubLocation { revision: snapshot.commit().into(), ..location.clone() };
        Ok(Self { location, snapshot, files })
    }

    pub fn commit(&self) -> &str {
        self.snapshot.commit()
    }

    fn file(&self, path: &str) -> Result<&RemoteFile> {
        self.files.get(path).ok_or_else(|| Error::input(format!("`{}` has no `{path}`", self.location)))
    }
}

impl Contents for Published {
    fn location(&self) -> String {
        self.location.to_string()
    }

    fn paths(&self) -> BTreeSet<String> {
        self.files.keys().cloned().collect()
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        self.snapshot.read(self.file(path)?, limit)
    }

    /// The Hub lists the SHA-256 of large files. Others are hashed as they arrive.
    fn digests(&self, paths: &[&str], progress: &dyn Progress) -> Vec<Result<FileDigest>> {
        let digest = |path: &&str| match self.file(path)? {
            RemoteFile { sha256: Some(sha256), bytes, .. } => {
                Ok(FileDigest { sha256: sha256.clone(), bytes: *bytes })
            }
            file => self.snapshot.stream(file, None, &mut io::sink(), progress),
        };
        paths.iter().map(digest).collect()
    }
}
