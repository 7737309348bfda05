//! The one gate through which files enter a bundle. Each is hashed on its way in.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use d3pack_base::hash::HashingWriter;
use d3pack_base::{Error, IoContext, Result, files};
use d3pack_registry::format::{Entry, FileRecord};
use d3pack_registry::layout;

use crate::staging::create_folder;

/// Writes a bundle's files, from any number of threads.
pub struct BundleWriter {
    folder: Option<PathBuf>,
    records: Mutex<BTreeMap<String, FileRecord>>,
}

impl BundleWriter {
    /// Writes into `folder`.
    pub fn new(folder: &Path) -> Self {
        Self { folder: Some(folder.to_owned()), records: Mutex::default() }
    }

    /// Only hashes.
    pub fn hashing_only() -> Self {
        Self { folder: None, records: Mutex::default() }
    }

    /// Adds a file that is in memory.
    pub fn add_bytes(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.add(&[path.to_owned()], |output| output.write_all(bytes).writing(Path::new(path)))
    }

    /// Adds what `produce` writes under each of `paths`: hard links, or copies where links fail.
    pub fn add(
        &self,
        paths: &[String],
        produce: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
    ) -> Result<()> {
        let Some((first, others)) = paths.split_first() else { return Ok(()) };
        let target = self.prepare(first)?;
        let output: Box<dyn Write + Send> = match &target {
            Some(target) => Box::new(File::create_new(target).writing(target)?),
            None => Box::new(io::sink()),
        };
        let mut output = HashingWriter::new(output);
        produce(&mut output)?;
        let (_, digest) = output.finish();
        if let Some(target) = target {
            set_mode(&target, first)?;
            for link in others.iter().filter_map(|path| self.prepare(path).transpose()) {
                let link = link?;
                fs::hard_link(&target, &link)
                    .or_else(|_| fs::copy(&target, &link).map(drop))
                    .writing(&link)?;
            }
        }
        let records = paths.iter().map(|path| (path.clone(), FileRecord::new(path, digest.clone())));
        self.records.lock().unwrap_or_else(PoisonError::into_inner).extend(records);
        Ok(())
    }

    /// The files so far.
    pub fn records(&self) -> BTreeMap<String, FileRecord> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Lists every file in `entry`, and writes the entry last, so that a bundle that has one is complete.
    pub fn seal(self, entry: &mut Entry) -> Result<()> {
        entry.set_files(self.records());
        let bytes = files::json_bytes(entry);
        self.add_bytes(layout::CHECKSUMS, entry.checksums(&bytes).as_bytes())?;
        self.add_bytes(layout::ENTRY, &bytes)
    }

    fn prepare(&self, path: &str) -> Result<Option<PathBuf>> {
        if !files::is_contained(path) {
            return Err(Error::input(format!("the path {path:?} would lie outside the bundle")));
        }
        let Some(target) = self.folder.as_ref().map(|folder| folder.join(path)) else { return Ok(None) };
        target.parent().map_or(Ok(()), create_folder)?;
        Ok(Some(target))
    }
}

pub(crate) fn set_mode(target: &Path, path: &str) -> Result<()> {
    fs::set_permissions(target, fs::Permissions::from_mode(mode_at(target, path)?)).writing(target)
}

/// The mode of the bundle's file `path`, less what the folder of `target` lacks. That honours the umask, which cannot
/// be read without changing it for every thread.
pub(crate) fn mode_at(target: &Path, path: &str) -> Result<u32> {
    Ok(mode(path) & target.with_file_name(".").metadata().writing(target)?.permissions().mode())
}

/// A file's permission bits. Weight files are read-only, because links share edits.
pub(crate) fn mode(path: &str) -> u32 {
    match path.split_once('/') {
        Some((layout::BINARIES, _)) => 0o755,
        _ if d3pack_registry::tensors::is_weight_file(path) => 0o444,
        _ => 0o644,
    }
}
