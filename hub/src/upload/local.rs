//! Reading the files of a commit, and noticing one that has changed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use d3pack_base::hash::hex;
use d3pack_base::{Error, IoContext, Result, files};
use sha2::{Digest, Sha256};

use super::CommitFile;
use crate::entry::{Entry, Verifier, wrong_length};

const BLOCK_BYTES: u64 = 256 << 10;
/// The Hub tells text from binary by this much of a file.
const SAMPLE_BYTES: u64 = 512;

/// An open file that had the right length.
pub(super) struct Local<'a> {
    source: &'a CommitFile,
    file: File,
}

impl<'a> Local<'a> {
    pub fn open(source: &'a CommitFile) -> Result<Self> {
        let local = Self { source, file: files::open(&source.local)? };
        local.check_length()?;
        Ok(local)
    }

    pub fn sample(&mut self) -> Result<Vec<u8>> {
        let mut sample = vec![0; self.source.digest.bytes.min(SAMPLE_BYTES) as usize];
        self.read_at(0, &mut sample)?;
        Ok(sample)
    }

    /// Reads a block into `hasher` too, which has seen all before it. A wrong file's last block is an error,
    /// so that the server never gets the whole of it.
    pub fn read_checked(&mut self, offset: u64, block: &mut [u8], hasher: &mut Sha256) -> Result<()> {
        self.read_at(offset, block)?;
        hasher.update(&*block);
        let expected = &self.source.digest;
        if offset + (block.len() as u64) < expected.bytes {
            return Ok(());
        }
        match hex(&hasher.clone().finalize()) {
            found if found == expected.sha256 => self.check_length(),
            found => Err(self.changed(&format!("expected sha256 {}, found {found}", expected.sha256))),
        }
    }

    /// Hands over all of the file, block by block, and checks it.
    pub fn read_all(&mut self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let bytes = self.source.digest.bytes;
        let mut hasher = Sha256::new();
        // An empty file has one empty block.
        for offset in (0..bytes.max(1)).step_by(BLOCK_BYTES as usize) {
            let mut block = vec![0; BLOCK_BYTES.min(bytes - offset) as usize];
            self.read_checked(offset, &mut block, &mut hasher)?;
            take(&block)?;
        }
        Ok(())
    }

    fn read_at(&mut self, offset: u64, block: &mut [u8]) -> Result<()> {
        match self.file.seek(SeekFrom::Start(offset)).and_then(|_| self.file.read_exact(block)) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(self.changed("it is shorter")),
            read => read.reading(&self.source.local),
        }
    }

    fn check_length(&self) -> Result<()> {
        let expected = self.source.digest.bytes;
        let found = self.file.metadata().reading(&self.source.local)?.len();
        if found == expected { Ok(()) } else { Err(self.changed(&wrong_length(expected, found))) }
    }

    fn changed(&self, how: &str) -> Error {
        Error::check(format!("`{}` no longer matches its digest: {how}", self.source.local.display()))
            .with_hint("restore or rebuild the file, and leave it alone while it is published")
    }
}

/// Whether the Hub's `entry` describes `file`. A git hash can be compared only by reading the file.
pub(super) fn is_listed_as(file: &CommitFile, entry: &Entry) -> Result<bool> {
    if entry.bytes != file.digest.bytes {
        return Ok(false);
    }
    if let Some(sha256) = entry.sha256() {
        return Ok(sha256 == file.digest.sha256);
    }
    let mut verifier = Verifier::new(entry);
    Local::open(file)?.read_all(|block| {
        verifier.update(block);
        Ok(())
    })?;
    Ok(verifier.finish().is_ok())
}
