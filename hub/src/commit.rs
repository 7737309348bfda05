//! The files of a commit, and how they differ from a listing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Result, files, text};

use crate::base::Base;
use crate::entry::Entry;
use crate::listing::Listing;
use crate::names;

/// The Hub keeps its LFS patterns in this file, and adds to them as files arrive.
const ATTRIBUTES: &str = ".gitattributes";
const MOST_PATHS_SHOWN: usize = 5;

/// What a branch should hold after one commit.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// The head that it was worked out from. With none, the repository is created.
    pub parent: Option<String>,
    /// Creates the repository as private, and refuses one that is public.
    pub private: bool,
    /// Its title.
    pub summary: String,
    /// By their paths in the repository.
    pub files: BTreeMap<String, LocalFile>,
    /// Files of the parent that are deleted unless they are among `files`.
    pub replaced: Vec<String>,
}

/// One file of a [`Commit`].
#[derive(Clone, Debug)]
pub struct LocalFile {
    /// Where it is on disk.
    pub path: PathBuf,
    /// What it must hold.
    pub digest: FileDigest,
}

/// What a [`Commit`] changes. Each list holds repository paths, sorted.
#[derive(Clone, Debug, Default)]
pub struct CommitPlan {
    /// The commit to build on, unless the repository has to be created.
    pub parent: Option<String>,
    /// Whether the repository is, or is to be, private.
    pub private: bool,
    /// Files that the parent lacks.
    pub added: Vec<String>,
    /// Files that the parent has with other content.
    pub changed: Vec<String>,
    /// Files that the parent has already.
    pub unchanged: Vec<String>,
    /// Files of the parent that go.
    pub deleted: Vec<String>,
    /// An estimate, since the Hub may hold content from an interrupted run.
    pub bytes_to_send: u64,
    /// Files that travel inside the commit, once for each path.
    pub(crate) small: Vec<String>,
    /// One path for each content that has to go to storage.
    pub(crate) uploads: Vec<String>,
}

impl CommitPlan {
    /// Whether there is nothing to commit.
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.changed.is_empty() && self.deleted.is_empty()
    }

    pub(crate) fn to_send(&self) -> impl Iterator<Item = &String> {
        self.added.iter().chain(&self.changed)
    }

    /// Works out what is sent if these files are `small`, and the others go to storage.
    pub(crate) fn route(&mut self, commit: &Commit, parent: &Listing, small: Vec<String>) {
        let digest = |path: &String| &commit.files[path].digest;
        let mut stored: HashSet<String> =
            parent.entries().filter_map(|(_, entry)| entry.sha256().map(str::to_owned)).collect();
        let large = self.to_send().filter(|path| !small.contains(path));
        self.uploads = large.filter(|path| stored.insert(digest(path).sha256.clone())).cloned().collect();
        self.bytes_to_send = small.iter().chain(&self.uploads).map(|path| digest(path).bytes).sum();
        self.small = small;
    }
}

impl Commit {
    /// Its plan as far as the listing tells, which takes every file for a large one.
    pub fn plan(&self, base: &Base) -> Result<CommitPlan> {
        let mut plan = self.compare(&base.listing)?;
        self.check_paths(&base.listing, &plan.deleted)?;
        plan.parent.clone_from(&base.parent);
        plan.private = if base.parent.is_some() { base.private } else { self.private };
        plan.route(self, &base.listing, Vec::new());
        Ok(plan)
    }

    /// Compares the listing of the commit that was made with the files.
    pub(crate) fn check_published(&self, listing: &Listing) -> Result<()> {
        let CommitPlan { added, mut changed, deleted, .. } = self.compare(listing)?;
        changed.retain(|path| path != ATTRIBUTES);
        let findings: Vec<String> =
            [("lacks", added), ("has other content for", changed), ("still has", deleted)]
                .iter()
                .filter(|(_, paths)| !paths.is_empty())
                .map(|(finding, paths)| format!("{finding} {}", some_of(paths)))
                .collect();
        if findings.is_empty() {
            return Ok(());
        }
        Err(Error::check(format!("the published listing {}", findings.join(", and ")))
            .with_hint("do not use that commit; run it again to send what differs"))
    }

    fn compare(&self, listing: &Listing) -> Result<CommitPlan> {
        let mut plan = CommitPlan::default();
        for (path, file) in &self.files {
            let list = match listing.get(path) {
                None => &mut plan.added,
                Some(entry) if file.is_listed_as(&entry)? => &mut plan.unchanged,
                Some(_) => &mut plan.changed,
            };
            list.push(path.clone());
        }
        let goes = |path: &String| self.replaced.contains(path) && !self.files.contains_key(path);
        plan.deleted = listing.entries().map(|(path, _)| path.to_owned()).filter(goes).collect();
        Ok(plan)
    }

    fn check_paths(&self, parent: &Listing, deleted: &[String]) -> Result<()> {
        for path in self.files.keys() {
            names::check_path(path)?;
            if path.split('/').any(|part| part.eq_ignore_ascii_case(".git") || part == ".cache") {
                return Err(Error::input(format!("the Hub takes no file at `{path}`"))
                    .with_hint("choose a folder with no `.git` or `.cache` in its path"));
            }
        }
        // Git would drop one of a file and a folder with the same name.
        let kept =
            parent.entries().map(|(path, _)| path).filter(|path| !deleted.iter().any(|gone| gone == path));
        let paths: BTreeSet<&str> = kept.chain(self.files.keys().map(String::as_str)).collect();
        let mut folders = paths.iter().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
        match folders.find(|folder| paths.contains(folder)) {
            Some(folder) => Err(Error::input(format!("`{folder}` would be both a file and a folder"))
                .with_hint("publish under another name, or remove the one that is in the way")),
            None => Ok(()),
        }
    }
}

impl LocalFile {
    /// Fails unless the file, as it was just read, had this SHA-256.
    pub(crate) fn require(&self, found: &str) -> Result<()> {
        let expected = &self.digest.sha256;
        if found == expected {
            return Ok(());
        }
        let path = self.path.display();
        Err(Error::check(format!(
            "`{path}` no longer matches its digest: expected sha256 {expected}, found {found}"
        ))
        .with_hint("restore or rebuild the file, and leave it alone while it is published"))
    }

    /// Whether the Hub's `entry` describes it. A git hash can be compared only by reading the file.
    fn is_listed_as(&self, entry: &Entry) -> Result<bool> {
        Ok(entry.bytes == self.digest.bytes
            && match entry.sha256() {
                Some(sha256) => sha256 == self.digest.sha256,
                None => entry.check(&files::read(&self.path, entry.bytes)?).as_ref() == Ok(&self.digest),
            })
    }
}

/// The first few of `paths`, for a message.
pub(crate) fn some_of(paths: &[String]) -> String {
    text::abridged_names(paths, MOST_PATHS_SHOWN)
}
