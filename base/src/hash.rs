//! SHA-256 of bytes, files and streams.

use std::io::{self, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{IoContext, Progress, Result, files};

/// Small enough that a block is still in the CPU's cache when it is hashed.
const BLOCK_BYTES: usize = 256 << 10;

/// What identifies a file's content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileDigest {
    /// Lowercase hex.
    pub sha256: String,
    /// The file's length.
    pub bytes: u64,
}

impl FileDigest {
    /// The digest of bytes in memory.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self { sha256: sha256_hex(bytes), bytes: bytes.len() as u64 }
    }

    /// Reads a file through a bounded buffer, advancing `progress` as it goes.
    pub fn of_file(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let mut file = files::open(path)?;
        let mut hasher = HashingWriter::new(io::sink());
        let mut block = vec![0; BLOCK_BYTES];
        loop {
            let length = match file.read(&mut block) {
                Ok(0) => return Ok(hasher.finish().1),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                read => read.reading(path)?,
            };
            hasher.write_all(&block[..length]).reading(path)?;
            progress.advance(length as u64);
            progress.keep_going()?;
        }
    }
}

/// Lowercase hex of any bytes.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Lowercase hex SHA-256.
pub fn sha256_hex(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// Whether `text` is exactly `digits` lowercase hex digits.
pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// A SHA-256 as people paste it: in either case, with or without `sha256:`.
pub fn pasted_sha256(given: &str) -> Option<String> {
    Some(given.trim().to_lowercase().trim_start_matches("sha256:").to_owned())
        .filter(|digest| is_hex(digest, 64))
}

/// Hashes what passes through it.
pub struct HashingWriter<W> {
    inner: W,
    hasher: Sha256,
    bytes: u64,
}

impl<W: Write> HashingWriter<W> {
    /// Wraps `inner`.
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: Sha256::new(), bytes: 0 }
    }

    /// The wrapped writer, and the digest of all that was written.
    pub fn finish(self) -> (W, FileDigest) {
        (self.inner, FileDigest { sha256: hex(&self.hasher.finalize()), bytes: self.bytes })
    }
}

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let length = self.inner.write(buffer)?;
        self.hasher.update(&buffer[..length]);
        self.bytes += length as u64;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_letters_give_the_fips_180_vector() {
        let mut writer = HashingWriter::new(Vec::new());
        for _ in 0..1000 {
            writer.write_all(&[b'a'; 1000]).unwrap();
        }
        let (written, digest) = writer.finish();
        assert_eq!(digest.sha256, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
        assert_eq!(digest, FileDigest::of_bytes(&written));
    }
}
