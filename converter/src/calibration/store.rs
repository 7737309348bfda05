//! Where calibrated integers wait until the weights are written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use d3pack_base::{IoContext, Result, files};
use d3pack_registry::format::StoredTensor;

use crate::encode::Slice;

/// The integers that were chosen, in a file that has no name and so outlives no run.
pub struct Calibrated {
    file: File,
    folder: PathBuf,
    offsets: BTreeMap<String, u64>,
}

impl Calibrated {
    pub(super) fn empty(projections: &BTreeMap<&String, &StoredTensor>) -> Result<Self> {
        let folder = files::cache_dir()?;
        let file =
            fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder)).writing(&folder)?;
        let mut offsets = BTreeMap::new();
        let mut end = 0;
        for (&name, stored) in projections {
            offsets.insert(name.clone(), end);
            end += value_bytes(stored);
        }
        Ok(Self { file, folder, offsets })
    }

    pub(super) fn write(&self, slice: &Slice, values: &[u8]) -> Result<()> {
        self.file.write_all_at(values, self.offsets[slice.name] + slice.first_byte()).writing(&self.folder)
    }

    /// Replaces the stored values of a slice, if it is of a quantised projection.
    pub(crate) fn replace(&self, slice: &Slice, values: &mut [u8]) -> Result<()> {
        let is_quantised = d3pack_quantise::of(slice.stored.storage).is_quantised();
        let Some(offset) = self.offsets.get(slice.name).filter(|_| is_quantised) else { return Ok(()) };
        self.file.read_exact_at(values, offset + slice.first_byte()).reading(&self.folder)
    }
}

pub fn value_bytes(stored: &StoredTensor) -> u64 {
    d3pack_quantise::of(stored.storage).parts(&stored.shape)[0].bytes()
}
