//! A weight file that is read from the Hub and never stored.
//!
//! A SHA-256 needs the bytes in order, and converting needs them in the model's order, so there are two passes.
//! The first checks the whole file and notes the hash of each block. The second fetches blocks by range and holds
//! them to those notes, so what is converted is what was checked. No block spans two tensors, and every tensor is
//! read once: a block is therefore fetched once, and dropped as soon as all of it has been read.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::mem;
use std::sync::{Mutex, PoisonError};

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Progress, Result};
use d3pack_checkpoint::WeightFile;
use d3pack_hub::{RangeReader, RemoteFile, Snapshot};
use serde_json::{Map, Value};

const BLOCK_BYTES: u64 = 16 << 20;
/// A block up to this size is not worth a request, and is kept from the first pass.
const SMALL_BYTES: usize = 64 << 10;
/// The most that is kept so of one file.
const KEPT_BYTES: usize = 16 << 20;
const ATTEMPTS: usize = 3;

#[derive(derive_more::Debug)]
#[debug("{file:?}")]
pub struct Streamed {
    file: RemoteFile,
    ranges: RangeReader,
    blocks: Vec<Block>,
}

struct Block {
    start: u64,
    length: usize,
    sha256: String,
    is_kept: bool,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    read: usize,
}

impl Streamed {
    /// Makes the first pass, advancing `progress` by the file's length.
    pub fn open(
        snapshot: &Snapshot,
        file: &RemoteFile,
        sha256: &str,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let ranges = snapshot.ranges(file);
        // Better to learn now than after gigabytes that the server sends no ranges.
        ranges.read_at(&mut [0][..file.bytes.min(1) as usize], 0).map_err(|error| {
            let hint = error.hint().map(|hint| format!("{hint}; ")).unwrap_or_default();
            error.with_hint(format!(
                "{hint}without `--no-cache`, whole files are downloaded, or taken from the cache"
            ))
        })?;
        let mut notes = Notes::default();
        snapshot.stream(file, Some(sha256), &mut notes, progress)?;
        notes.close_block();
        Ok(Self { file: file.clone(), ranges, blocks: notes.blocks })
    }

    fn fetch(&self, block: &Block) -> Result<Vec<u8>> {
        let mut bytes = vec![0; block.length];
        for _ in 0..ATTEMPTS {
            self.ranges.read_at(&mut bytes, block.start)?;
            if sha256_hex(&bytes) == block.sha256 {
                return Ok(bytes);
            }
        }
        let path = &self.file.path;
        let start = block.start;
        Err(Error::environment(format!(
            "the part of `{path}` from byte {start} arrived damaged {ATTEMPTS} times"
        ))
        .with_hint("try again; if HF_ENDPOINT is a mirror, check it"))
    }
}

impl WeightFile for Streamed {
    fn bytes(&self) -> u64 {
        self.file.bytes
    }

    fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        while !buffer.is_empty() {
            let at = self.blocks.partition_point(|block| block.start + block.length as u64 <= offset);
            let block = (self.blocks.get(at))
                .ok_or_else(|| Error::input(format!("`{}` ends before byte {offset}", self.file.path)))?;
            let skip = (offset - block.start) as usize;
            let (part, rest) = buffer.split_at_mut(buffer.len().min(block.length - skip));
            let mut held = block.held.lock().unwrap_or_else(PoisonError::into_inner);
            if held.bytes.is_empty() {
                held.bytes = self.fetch(block)?;
            }
            part.copy_from_slice(&held.bytes[skip..][..part.len()]);
            held.read += part.len();
            if held.read >= block.length && !block.is_kept {
                *held = Held::default();
            }
            (offset, buffer) = (offset + part.len() as u64, rest);
        }
        Ok(())
    }
}

/// Cuts a safetensors file into blocks as it passes: the header's length, the header, then each tensor's parts.
#[derive(Default)]
struct Notes {
    blocks: Vec<Block>,
    /// Where the header and the tensors end.
    cuts: BTreeSet<u64>,
    start: u64,
    open: Vec<u8>,
    kept: usize,
}

impl Notes {
    fn block_end(&self) -> u64 {
        let cut = if self.start == 0 { Some(&8) } else { self.cuts.range(self.start + 1..).next() };
        cut.map_or(u64::MAX, |&cut| cut).min(self.start + BLOCK_BYTES)
    }

    /// A header that cannot be parsed gives no cuts; opening the checkpoint then says what is wrong with it.
    fn close_block(&mut self) {
        let length = self.open.len();
        let end = self.start + self.open.len() as u64;
        match (self.blocks.len(), self.open.first_chunk()) {
            (0, Some(&header_bytes)) => self.cuts.extend(u64::from_le_bytes(header_bytes).checked_add(end)),
            (1, _) => {
                let header: Map<String, Value> = serde_json::from_slice(&self.open).unwrap_or_default();
                let ends =
                    header.values().filter_map(|tensor| tensor["data_offsets"][1].as_u64()?.checked_add(end));
                self.cuts.extend(ends);
            }
            _ => {}
        }
        let is_kept = self.blocks.len() < 2 || (length <= SMALL_BYTES && self.kept + length <= KEPT_BYTES);
        let bytes = if is_kept { self.open.clone() } else { Vec::new() };
        self.kept += bytes.len();
        let start = mem::replace(&mut self.start, end);
        let sha256 = sha256_hex(&self.open);
        self.blocks.push(Block { start, length, sha256, is_kept, held: Mutex::new(Held { bytes, read: 0 }) });
        self.open.clear();
    }
}

impl Write for Notes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = (self.block_end() - self.start) as usize - self.open.len();
        let taken = room.min(bytes.len());
        self.open.extend_from_slice(&bytes[..taken]);
        if taken == room {
            self.close_block();
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
