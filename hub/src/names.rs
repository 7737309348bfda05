//! Checks on the names that become URLs and file names.

use d3pack_base::hash::is_hex;
use d3pack_base::{Error, Result, files};

/// Whether `text` is a whole git hash, in either of git's object formats.
pub(crate) fn is_git_hash(text: &str) -> bool {
    is_hex(text, 40) || is_hex(text, 64)
}

pub(crate) fn check_repo(repo: &str) -> Result<()> {
    // `--` separates the owner from the name in the cache.
    let is_name = |part: &str| {
        (1..=96).contains(&part.len())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && !(part.starts_with(['-', '.']) || part.ends_with(['-', '.']))
            && !(part.contains("--") || part.contains("..") || part.ends_with(".git"))
    };
    if repo.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name)) {
        return Ok(());
    }
    Err(Error::input(format!("`{}` is not a repository name", repo.escape_debug()))
        .with_hint("write it as OWNER/NAME, with letters, digits, `-`, `_` and `.`"))
}

pub(crate) fn check_revision(revision: &str) -> Result<()> {
    if files::is_contained(revision) && !revision.contains([' ', ':']) {
        return Ok(());
    }
    Err(Error::input(format!("`{}` is not a revision", revision.escape_debug()))
        .with_hint("give a branch, a tag or a commit hash"))
}

pub(crate) fn check_path(path: &str) -> Result<()> {
    if files::is_contained(path) {
        return Ok(());
    }
    Err(Error::input(format!("`{}` is not a path inside a repository", path.escape_debug()))
        .with_hint("give a relative path with `/` between its parts and no `..`"))
}
