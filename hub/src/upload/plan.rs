//! Checks a commit, and works out how it differs from a listing.

use std::collections::{BTreeSet, HashMap, HashSet};

use d3pack_base::hash::is_hex;
use d3pack_base::{Error, Result};

use super::local::{Local, is_listed_as};
use super::{Commit, CommitFile, CommitPlan};
use crate::listing::Listing;
use crate::names;

/// The Hub keeps its LFS patterns in this file, and adds to them as files arrive.
pub(super) const ATTRIBUTES: &str = ".gitattributes";

/// What a commit builds on.
pub(super) struct Base {
    /// None when the repository does not exist.
    pub parent: Option<String>,
    pub branch_exists: bool,
    pub private: bool,
    pub listing: Listing,
}

#[derive(Default)]
pub(super) struct Changes<'a> {
    pub added: Vec<&'a CommitFile>,
    pub changed: Vec<&'a CommitFile>,
    pub unchanged: Vec<&'a CommitFile>,
    pub deleted: Vec<String>,
}

/// The files to send, by the way that the Hub wants them.
#[derive(Default)]
pub(super) struct Transfer<'a> {
    pub large: Vec<&'a CommitFile>,
    pub inline: Vec<&'a CommitFile>,
}

/// Everything that can be found wrong without the Hub.
pub(super) fn check(commit: &Commit) -> Result<()> {
    names::check_repo(&commit.repo)?;
    names::check_revision(&commit.branch)?;
    if names::is_git_hash(&commit.branch.to_ascii_lowercase()) {
        return Err(Error::input(format!("`{}` is a commit, which cannot be added to", commit.branch))
            .with_hint("give a branch, such as `main`"));
    }
    if commit.summary.trim().is_empty() {
        return Err(Error::input("the commit has no summary").with_hint("say in a line what it publishes"));
    }
    let folders = commit.replace.iter().filter(|folder| !folder.is_empty());
    folders.chain(&commit.keep).try_for_each(|path| names::check_path(without_slash(path)))?;
    let mut paths = BTreeSet::new();
    let mut lengths = HashMap::new();
    for file in &commit.files {
        let path = file.path.as_str();
        let digest = &file.digest;
        names::check_path(path)?;
        if path.split('/').any(|part| part.eq_ignore_ascii_case(".git")) {
            return Err(Error::input(format!("`{path}` belongs to git itself")).with_hint("leave it out"));
        }
        if !paths.insert(path) {
            return Err(Error::input(format!("`{path}` is in the commit twice"))
                .with_hint("give each file a path of its own"));
        }
        if !is_hex(&digest.sha256, 64)
            || *lengths.entry(&digest.sha256).or_insert(digest.bytes) != digest.bytes
        {
            return Err(Error::input(format!("the digest of `{path}` cannot be right"))
                .with_hint("give its own SHA-256, as 64 lowercase hex digits"));
        }
        Local::open(file)?;
    }
    check_no_clash(&paths)
}

/// Git would drop one of a file and a folder with the same name.
fn check_no_clash(paths: &BTreeSet<&str>) -> Result<()> {
    let mut folders = paths.iter().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    match folders.find(|folder| paths.contains(folder)) {
        Some(folder) => Err(Error::input(format!("`{folder}` would be both a file and a folder"))
            .with_hint("publish under another name, or remove the one that is in the way")),
        None => Ok(()),
    }
}

fn without_slash(folder: &str) -> &str {
    folder.strip_suffix('/').unwrap_or(folder)
}

fn is_under(path: &str, folder: &str) -> bool {
    folder.is_empty() || path.strip_prefix(without_slash(folder)).is_some_and(|rest| rest.starts_with('/'))
}

impl<'a> Changes<'a> {
    pub fn between(commit: &'a Commit, listing: &Listing) -> Result<Self> {
        let mut changes = Self::default();
        for file in &commit.files {
            match listing.get(&file.path) {
                None => changes.added.push(file),
                Some(entry) if is_listed_as(file, &entry)? => changes.unchanged.push(file),
                Some(_) => changes.changed.push(file),
            }
        }
        let mut remaining: BTreeSet<&str> = commit.files.iter().map(|file| file.path.as_str()).collect();
        for (path, _) in listing.entries() {
            let kept =
                path == ATTRIBUTES || commit.keep.iter().any(|kept| kept == path || is_under(path, kept));
            if kept || remaining.contains(path) || !commit.replace.iter().any(|folder| is_under(path, folder))
            {
                remaining.insert(path);
            } else {
                changes.deleted.push(path.into());
            }
        }
        check_no_clash(&remaining)?;
        Ok(changes)
    }

    pub fn to_send(&self) -> impl Iterator<Item = &'a CommitFile> {
        self.added.iter().chain(&self.changed).copied()
    }

    pub fn plan(&self, base: &Base, transfer: &Transfer) -> CommitPlan {
        let paths = |files: &[&CommitFile]| {
            Vec::from_iter(files.iter().map(|file| file.path.clone()).collect::<BTreeSet<_>>())
        };
        let stored: HashSet<String> =
            base.listing.entries().filter_map(|(_, entry)| entry.sha256().map(str::to_owned)).collect();
        let new_objects = transfer.objects().into_iter().filter(|file| !stored.contains(&file.digest.sha256));
        CommitPlan {
            repo_exists: base.parent.is_some(),
            branch_exists: base.branch_exists,
            private: base.private,
            parent: base.parent.clone(),
            added: paths(&self.added),
            changed: paths(&self.changed),
            unchanged: paths(&self.unchanged),
            deleted: self.deleted.clone(),
            bytes_to_send: transfer.inline_bytes() + new_objects.map(|file| file.digest.bytes).sum::<u64>(),
        }
    }
}

impl<'a> Transfer<'a> {
    /// One large file for each distinct content.
    pub fn objects(&self) -> Vec<&'a CommitFile> {
        let mut seen = HashSet::new();
        self.large.iter().copied().filter(|file| seen.insert(&file.digest.sha256)).collect()
    }

    pub fn inline_bytes(&self) -> u64 {
        self.inline.iter().map(|file| file.digest.bytes).sum()
    }
}
