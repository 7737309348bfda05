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
const SAMPLE_BYTES: usize = 512;

pub(crate) type Tree = BTreeMap<String, StoredFile>;

#[derive(Default)]
pub(crate) struct Repo {
    pub commits: BTreeMap<String, Tree>,
    pub refs: BTreeMap<String, String>,
    pub private: bool,
    /// Uploaded LFS content by its SHA-256, with its length.
    pub objects: BTreeMap<String, (PathBuf, u64)>,
}

#[derive(Clone)]
pub(crate) struct StoredFile {
    pub source: PathBuf,
    pub bytes: u64,
    /// The git hash of the content, or of the pointer for an LFS file.
    pub oid: String,
    pub lfs: Option<Lfs>,
}

#[derive(Clone)]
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

    /// Where LFS content is, if it was uploaded or is in a commit.
    pub fn object(&self, digest: &FileDigest) -> Option<PathBuf> {
        let is_it = |file: &&StoredFile| file.lfs.as_ref().is_some_and(|lfs| lfs.sha256 == digest.sha256);
        let committed = || self.commits.values().flat_map(Tree::values).find(is_it);
        let (source, bytes) = (self.objects.get(&digest.sha256).cloned())
            .or_else(|| committed().map(|file| (file.source.clone(), file.bytes)))?;
        (bytes == digest.bytes).then_some(source)
    }
}

impl StoredFile {
    /// A file kept in git. The length of `commit` gives the repository's kind of hash.
    pub fn small(source: PathBuf, content: &[u8], commit: &str) -> Self {
        Self { source, bytes: content.len() as u64, oid: git_hash(content, commit), lfs: None }
    }

    /// A file kept in LFS.
    pub fn large(source: PathBuf, FileDigest { sha256, bytes }: FileDigest, commit: &str) -> Self {
        let pointer =
            format!("version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {bytes}\n");
        let lfs = Some(Lfs { sha256, pointer_bytes: pointer.len() });
        Self { source, bytes, oid: git_hash(pointer.as_bytes(), commit), lfs }
    }
}

fn git_hash(content: &[u8], commit: &str) -> String {
    let object = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
    if commit.len() == 64 { hex(&Sha256::digest(object)) } else { hex(&Sha1::digest(object)) }
}

/// Whether an upload must go through LFS: by its size, its name, or a `start` that is not text.
pub(crate) fn needs_lfs(path: &str, bytes: u64, start: &[u8]) -> bool {
    let sample = &start[..start.len().min(SAMPLE_BYTES)];
    let is_binary =
        sample.contains(&0) || str::from_utf8(sample).is_err_and(|error| error.error_len().is_some());
    let has_binary_name = [".safetensors", ".bin", ".mlmodel"].iter().any(|end| path.ends_with(end));
    bytes >= LFS_FROM_BYTES || is_binary || (has_binary_name && bytes > 0)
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
        let bytes = entry.metadata()?.len();
        let source = entry.into_path();
        let file = if bytes >= LFS_FROM_BYTES || path.ends_with(".safetensors") {
            let digest = FileDigest::of_file(&source, &Silent).map_err(io::Error::other)?;
            StoredFile::large(source, digest, commit)
        } else {
            let content = fs::read(&source)?;
            StoredFile::small(source, &content, commit)
        };
        tree.insert(path, file);
    }
    Ok(tree)
}
