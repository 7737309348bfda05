//! Repositories, as folders on disk with the hashes that git and LFS would give them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use d3pack_base::Silent;
use d3pack_base::hash::{FileDigest, hex};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

const LFS_FROM_BYTES: u64 = 10_000_000;

pub(crate) type Tree = BTreeMap<String, StoredFile>;

#[derive(Default)]
pub(crate) struct Repo {
    pub commits: BTreeMap<String, Tree>,
    pub refs: BTreeMap<String, String>,
}

pub(crate) struct StoredFile {
    pub source: PathBuf,
    pub bytes: u64,
    /// The git hash of the content, or of the pointer for an LFS file.
    pub oid: String,
    pub lfs: Option<Lfs>,
}

pub(crate) struct Lfs {
    pub sha256: String,
    pub pointer_bytes: usize,
}

impl Repo {
    /// The commit that a branch, a tag or the start of a hash names.
    pub fn resolve(&self, revision: &str) -> Option<(&String, &Tree)> {
        let start = self.refs.get(revision).map_or(revision, String::as_str);
        let mut found =
            self.commits.iter().filter(|(commit, _)| start.len() >= 5 && commit.starts_with(start));
        found.next().filter(|_| found.next().is_none())
    }
}

pub(crate) fn scan(folder: &Path, commit: &str) -> io::Result<Tree> {
    let mut tree = Tree::new();
    for entry in WalkDir::new(folder).follow_links(true) {
        let entry = entry?;
        if !entry.file_type().is_file() {
            continue;
        }
        let relative = entry.path().strip_prefix(folder).map_err(io::Error::other)?;
        let path = relative.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/");
        let (bytes, source) = (entry.metadata()?.len(), entry.into_path());
        let (in_git, lfs) = if bytes >= LFS_FROM_BYTES || path.ends_with(".safetensors") {
            let sha256 = FileDigest::of_file(&source, &Silent).map_err(io::Error::other)?.sha256;
            let pointer =
                format!("version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {bytes}\n");
            let pointer_bytes = pointer.len();
            (pointer.into_bytes(), Some(Lfs { sha256, pointer_bytes }))
        } else {
            (fs::read(&source)?, None)
        };
        let object = [format!("blob {}\0", in_git.len()).into_bytes(), in_git].concat();
        let oid = if commit.len() == 64 { hex(&Sha256::digest(object)) } else { hex(&Sha1::digest(object)) };
        tree.insert(path, StoredFile { source, bytes, oid, lfs });
    }
    Ok(tree)
}
