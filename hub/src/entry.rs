//! What a file should be, and the hashing that tells whether it is.

use d3pack_base::hash::{FileDigest, hex, is_hex};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::names::is_git_hash;

/// The Hub's record of one file.
#[derive(Clone)]
pub(crate) struct Entry {
    pub bytes: u64,
    /// A mirror may give none.
    pub hash: Option<HubHash>,
}

/// The hash that names a file's blob in the cache.
#[derive(Clone)]
pub(crate) enum HubHash {
    /// The SHA-256 of an LFS file's content.
    Content(String),
    /// A git blob hash.
    Git(String),
    /// 64 digits from a SHA-256 repository, which may be either.
    Either(String),
}

impl HubHash {
    /// Reads an ETag or a blob's file name, which does not say what kind of hash it is.
    pub fn from_name(name: &str, commit: &str) -> Option<Self> {
        match (is_hex(name, 64), is_hex(commit, 64)) {
            (true, true) => Some(Self::Either(name.into())),
            (true, false) => Some(Self::Content(name.into())),
            (false, _) => is_git_hash(name).then(|| Self::Git(name.into())),
        }
    }

    pub fn as_str(&self) -> &str {
        let (Self::Content(hash) | Self::Git(hash) | Self::Either(hash)) = self;
        hash
    }
}

impl Entry {
    /// The digest of `content`, or how it differs from this entry.
    pub fn check(&self, content: &[u8]) -> Result<FileDigest, String> {
        let mut verifier = Verifier::new(self);
        verifier.update(content);
        verifier.finish()
    }

    pub fn sha256(&self) -> Option<&str> {
        match &self.hash {
            Some(HubHash::Content(sha256)) => Some(sha256),
            _ => None,
        }
    }
}

/// Hashes a stream in one pass, both for the caller and in the Hub's way.
pub(crate) struct Verifier<'a> {
    entry: &'a Entry,
    content: Sha256,
    git: Option<GitHasher>,
    bytes: u64,
}

enum GitHasher {
    Sha1(Sha1),
    Sha256(Sha256),
}

impl<'a> Verifier<'a> {
    pub fn new(entry: &'a Entry) -> Self {
        let prefix = format!("blob {}\0", entry.bytes);
        let git = match &entry.hash {
            None | Some(HubHash::Content(_)) => None,
            Some(hash) if hash.as_str().len() == 40 => Some(GitHasher::Sha1(Sha1::new_with_prefix(prefix))),
            Some(_) => Some(GitHasher::Sha256(Sha256::new_with_prefix(prefix))),
        };
        Self { entry, content: Sha256::new(), git, bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn update(&mut self, block: &[u8]) {
        self.content.update(block);
        match &mut self.git {
            Some(GitHasher::Sha1(hasher)) => hasher.update(block),
            Some(GitHasher::Sha256(hasher)) => hasher.update(block),
            None => {}
        }
        self.bytes += block.len() as u64;
    }

    /// The digest, or how the content differs from the entry.
    pub fn finish(self) -> Result<FileDigest, String> {
        if self.bytes != self.entry.bytes {
            return Err(wrong_length(self.entry.bytes, self.bytes));
        }
        let sha256 = hex(&self.content.finalize());
        let (kind, found) = match self.git {
            Some(GitHasher::Sha1(hasher)) => ("git blob hash", hex(&hasher.finalize())),
            Some(GitHasher::Sha256(hasher)) => ("git blob hash", hex(&hasher.finalize())),
            None => ("sha256", sha256.clone()),
        };
        match &self.entry.hash {
            Some(HubHash::Either(hash)) if *hash == sha256 => {}
            Some(hash) if hash.as_str() != found => {
                return Err(format!("expected {kind} {}, found {found}", hash.as_str()));
            }
            _ => {}
        }
        Ok(FileDigest { sha256, bytes: self.bytes })
    }
}

pub(crate) fn wrong_length(expected: u64, found: u64) -> String {
    format!("expected {expected} bytes, found {found}")
}
