//! A bundle's files in a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, IoContext, Progress, Result, files};
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::{Contents, scan_blocks};

/// A folder's listing. Links to files are followed, as the Hub's cache needs; links to folders are not.
pub struct Folder {
    root: PathBuf,
    paths: BTreeSet<String>,
}

impl Folder {
    /// Lists `root`.
    pub fn open(root: &Path) -> Result<Self> {
        if !root.is_dir() {
            return Err(Error::input(format!(
                "`{}` is not a bundle: there is no such folder",
                root.display()
            ))
            .with_hint("name a folder that `d3pack convert` wrote"));
        }
        let is_searched = |entry: &walkdir::DirEntry| entry.depth() != 1 || entry.file_name() != ".git";
        let mut paths = BTreeSet::new();
        // A folder with no entry may be anything, however large.
        let depth = if root.join(d3pack_registry::layout::ENTRY).exists() { usize::MAX } else { 0 };
        for entry in WalkDir::new(root).max_depth(depth).into_iter().filter_entry(is_searched) {
            let entry = entry.map_err(std::io::Error::from).reading(root)?;
            if entry.depth() > 0 && !entry.file_type().is_dir() {
                paths.insert(
                    entry.path().strip_prefix(root).unwrap_or(entry.path()).to_string_lossy().into_owned(),
                );
            }
        }
        Ok(Self { root: root.to_owned(), paths })
    }

    /// One whose files are only read by name, so that it need not be a bundle or exist.
    pub fn unlisted(root: &Path) -> Self {
        Self { root: root.to_owned(), paths: BTreeSet::new() }
    }
}

impl Contents for Folder {
    fn location(&self) -> String {
        self.root.display().to_string()
    }

    fn paths(&self) -> BTreeSet<String> {
        self.paths.clone()
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        files::read(&self.root.join(path), limit)
    }

    fn scan(&self, path: &str, take: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        let path = &self.root.join(path);
        let file = files::open(path)?;
        scan_blocks(
            file.metadata().reading(path)?.len(),
            |block, at| file.read_exact_at(block, at).reading(path),
            take,
        )
    }

    /// Hard links are hashed once, and the largest files start first.
    fn digests(&self, paths: &[&str], progress: &dyn Progress) -> Vec<Result<FileDigest>> {
        let identify = |path: &&str| {
            let path = self.root.join(path);
            path.metadata().map(|metadata| (metadata.len(), metadata.dev(), metadata.ino())).reading(&path)
        };
        let identities: Vec<_> = paths.iter().map(identify).collect();
        let distinct: BTreeMap<_, _> = identities
            .iter()
            .zip(paths)
            .filter_map(|(identity, path)| Some((identity.clone().ok()?, path)))
            .collect();
        progress.begin("Hashing", distinct.keys().map(|(bytes, ..)| bytes).sum());
        let hash =
            |(identity, path): (_, &&str)| (identity, FileDigest::of_file(&self.root.join(path), progress));
        let digests: BTreeMap<_, _> = distinct.into_iter().rev().par_bridge().map(hash).collect();
        progress.end();
        identities.into_iter().map(|identity| digests[&identity?].clone()).collect()
    }
}
