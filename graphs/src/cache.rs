//! Graphs that were built before. A graph holds no weight, so fine-tunes and calibrations of a model share theirs.

use std::io::Write;
use std::path::PathBuf;
use std::{fs, io};

use d3pack_base::files;
use d3pack_base::hash::sha256_hex;
use tempfile::NamedTempFile;

/// In d3pack's cache.
pub const FOLDER: &str = "graphs";

/// The file of one graph, which starts with a checksum. Losing or damaging it only costs time.
pub struct Slot {
    folder: PathBuf,
    name: String,
}

impl Slot {
    /// `key` has all that the graph depends on.
    pub fn of(key: &str) -> Option<Self> {
        Some(Self { folder: files::cache_dir().ok()?.join(FOLDER), name: sha256_hex(key.as_bytes()) })
    }

    fn checksum(&self, graph: &[u8]) -> String {
        sha256_hex(&[self.name.as_bytes(), graph].concat())
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let file = files::read(&self.folder.join(&self.name), files::MAX_JSON_BYTES).ok()?;
        let (checksum, graph) = file.split_at_checked(64)?;
        (checksum == self.checksum(graph).as_bytes()).then(|| graph.into())
    }

    pub fn write(&self, graph: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = NamedTempFile::with_prefix_in(".partial-", &self.folder)?;
        file.write_all(&[self.checksum(graph).as_bytes(), graph].concat())?;
        file.persist(self.folder.join(&self.name))?;
        Ok(())
    }
}
