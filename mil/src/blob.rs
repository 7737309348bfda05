//! Core ML's weight file: a header, then a 64-byte record before each tensor's data.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use d3pack_base::{Error, IoContext, Result, files};
use memmap2::{Mmap, UncheckedAdvice};

use crate::{DataType, TensorType};

/// The size of the header and of a record, and the alignment of records and data.
pub const BLOCK: u64 = 64;
const VERSION: u32 = 2;
const SENTINEL: u32 = 0xDEAD_BEEF;

/// The header of a file with this many records.
pub fn header(records: u32) -> [u8; BLOCK as usize] {
    let mut header = [0; BLOCK as usize];
    header[..4].copy_from_slice(&records.to_le_bytes());
    header[4..8].copy_from_slice(&VERSION.to_le_bytes());
    header
}

/// The record to write at `offset`, for data that follows it directly.
pub fn record(data_type: DataType, bytes: u64, offset: u64) -> [u8; BLOCK as usize] {
    let mut record = [0; BLOCK as usize];
    record[..4].copy_from_slice(&SENTINEL.to_le_bytes());
    record[4..8].copy_from_slice(&data_type.blob_code.unwrap_or_default().to_le_bytes());
    record[8..16].copy_from_slice(&bytes.to_le_bytes());
    record[16..24].copy_from_slice(&(offset + BLOCK).to_le_bytes());
    record
}

/// An open weight file whose header has been checked.
pub struct WeightFile {
    pub(crate) path: PathBuf,
    file: File,
    map: Mmap,
    records: u32,
}

impl WeightFile {
    /// Opens and maps the file. No page of the map is touched until [`Self::bytes`] is read.
    pub fn open(path: &Path) -> Result<Self> {
        let file = files::open(path)?;
        let name = path.display().to_string();
        let mut start = vec![0; file.metadata().reading(path)?.len().min(4 * BLOCK) as usize];
        file.read_exact_at(&mut start, 0).reading(path)?;
        if let Some(error) = files::impostor_error(&start, &name) {
            return Err(error);
        }
        if start.len() < BLOCK as usize {
            return Err(Error::input(format!("`{name}` is cut off inside its header")));
        }
        if u32_at(&start, 4) != VERSION {
            return Err(Error::input(format!("`{name}` is not a weight file of version {VERSION}")));
        }
        // SAFETY: the map is only read, and bundles keep weight files read-only so that it stays unchanged.
        let map = unsafe { Mmap::map(&file) }.reading(path)?;
        Ok(Self { path: path.to_owned(), file, map, records: u32_at(&start, 0) })
    }

    /// The whole file, mapped.
    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Gives back the pages read so far, so that one pass over every weight takes little memory.
    pub fn release(&self) {
        // SAFETY: the map is shared and read-only, so dropped pages read back the same from the file.
        let _ = unsafe { self.map.unchecked_advise(UncheckedAdvice::DontNeed) };
    }

    /// The number of records that the header declares.
    pub fn records(&self) -> u32 {
        self.records
    }

    /// Reads without touching the map, whose pages would count as resident memory.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(buffer, offset).reading(&self.path)
    }

    /// The data of the record at `offset`, which must hold a tensor of type `expected`.
    pub fn locate(&self, offset: u64, expected: &TensorType) -> Result<Range<usize>> {
        let length = self.map.len() as u64;
        let fault =
            |what: String| Err(Error::input(format!("offset {offset} of `{}` {what}", self.file_name())));
        let cut_off = || {
            fault(format!(
                "reaches past the file's {length} bytes: the file is cut off, or the offset is wrong"
            ))
        };
        if !offset.is_multiple_of(BLOCK) {
            return fault(format!("is not a multiple of {BLOCK}"));
        }
        if offset.saturating_add(BLOCK) > length {
            return cut_off();
        }
        let mut record = [0; BLOCK as usize];
        self.read_at(&mut record, offset)?;
        let bytes = u64_at(&record, 8);
        let start = u64_at(&record, 16);
        if u32_at(&record, 0) != SENTINEL {
            return fault("is not the start of a blob record".into());
        }
        if Some(u32_at(&record, 4)) != expected.data_type.blob_code || bytes != expected.bytes() {
            return fault(format!("holds {bytes} bytes of type code {}, not {expected}", u32_at(&record, 4)));
        }
        if !start.is_multiple_of(BLOCK) {
            return fault(format!("has its data at {start}, which is not a multiple of {BLOCK}"));
        }
        if start.saturating_add(bytes) > length {
            return cut_off();
        }
        Ok(start as usize..(start + bytes) as usize)
    }

    pub(crate) fn file_name(&self) -> std::ffi::os_str::Display<'_> {
        self.path.file_name().unwrap_or_default().display()
    }
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|index| bytes[at + index]))
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes[at + index]))
}
