//! Taking a bundle's files from other bundles on this machine, so that a base and its variants share one copy.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use d3pack_base::hash::FileDigest;
use d3pack_base::{Progress, Result, files};
use d3pack_registry::format::Entry;

use crate::writer;

/// The files that some bundles' entries list, by SHA-256. None is trusted until it has been hashed.
#[derive(Default)]
pub(crate) struct Lenders(BTreeMap<String, Vec<PathBuf>>);

/// How a lender's file becomes ours.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Way {
    Link,
    Copy,
}

impl Lenders {
    /// The bundles among `first`, and then those beside `destination`.
    pub fn find(first: Option<&Path>, destination: &Path) -> Self {
        let beside = destination.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let mut beside =
            Vec::from_iter(beside.map(|child| child.path()).filter(|folder| folder != destination));
        beside.sort();
        let mut lenders = Self::default();
        for folder in first.into_iter().chain(beside.iter().map(PathBuf::as_path)) {
            let listed = Entry::read(folder).into_iter().flat_map(|(entry, _)| entry.files);
            for (path, record) in listed.filter(|(path, _)| files::is_contained(path)) {
                lenders.0.entry(record.sha256).or_default().push(folder.join(path));
            }
        }
        lenders
    }

    /// Puts the content of the bundle's file `path` at `target`, if any lender has it, and says whether one had.
    /// It is hashed there, since a lender may be replaced at any moment.
    pub fn lend(
        &self,
        (path, digest): (&str, &FileDigest),
        target: &Path,
        way: Way,
        progress: &dyn Progress,
    ) -> Result<bool> {
        let mode = writer::mode_at(target, path)?;
        let owner = target.with_file_name(".").metadata().map(|folder| folder.uid()).ok();
        // A link shares its mode and later edits, so it is never to a cache or to somebody else's file.
        let may_link =
            |file: Metadata| file.is_file() && file.mode() & 0o7777 == mode && Some(file.uid()) == owner;
        let mut tried = Vec::new();
        for source in self.0.get(&digest.sha256).into_iter().flatten() {
            let Ok(file) = source.metadata() else { continue };
            let identity = (file.dev(), file.ino());
            if !file.is_file() || file.len() != digest.bytes || tried.contains(&identity) {
                continue;
            }
            let is_there = match way {
                Way::Link => {
                    source.symlink_metadata().is_ok_and(may_link) && fs::hard_link(source, target).is_ok()
                }
                Way::Copy => fs::copy(source, target).is_ok(),
            };
            if is_there && FileDigest::of_file(target, progress).is_ok_and(|found| found == *digest) {
                return Ok(true);
            }
            tried.extend(is_there.then_some(identity));
            let _ = fs::remove_file(target);
            progress.keep_going()?;
        }
        Ok(false)
    }
}
