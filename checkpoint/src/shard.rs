//! One safetensors file, read by offset so that no page of it stays resident.

use std::fmt::Debug;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use d3pack_base::checked::Stamp;
use d3pack_base::{Error, IoContext, Result, files};
use safetensors::tensor::{Metadata, TensorInfo};

/// The limit of the safetensors format.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const DOWNLOAD_AGAIN: &str = "download the file again";

/// The bytes of a weight file, wherever they are. Threads may share it.
pub trait WeightFile: Debug + Send + Sync {
    fn bytes(&self) -> u64;
    /// Fills `buffer` with the bytes from `offset` on.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()>;
    /// Hashing and converting read the file separately, so both must have seen the same one.
    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
pub struct LocalFile {
    path: PathBuf,
    file: File,
    bytes: u64,
    stamp: Stamp,
}

#[derive(Debug)]
pub struct Shard {
    pub path: PathBuf,
    pub file: Arc<dyn WeightFile>,
    pub data_start: u64,
}

impl Shard {
    /// Reads the header, which must account for the whole file.
    pub fn open(path: &Path, file: Arc<dyn WeightFile>) -> Result<(Arc<Self>, Metadata)> {
        let length = file.bytes();
        let name = path.display().to_string();
        let fault = |what: String| Error::input(format!("`{name}` {what}")).with_hint(DOWNLOAD_AGAIN);
        let mut start = vec![0; length.min(64) as usize];
        file.read_at(&mut start, 0)?;
        if let Some(error) = files::impostor_error(&start, &name) {
            return Err(error);
        }
        let header_bytes = start.first_chunk().map_or(length, |&bytes| u64::from_le_bytes(bytes));
        if header_bytes > MAX_HEADER_BYTES {
            return Err(match start[..] {
                [b'G', b'G', b'U', b'F', ..] => refuse_format(&name, "GGUF"),
                [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => refuse_format(&name, "pickle"),
                _ => fault("is not a safetensors file".into()),
            });
        }
        let data_start = 8 + header_bytes;
        if data_start > length {
            return Err(fault(format!("is truncated: it ends inside its header, after {length} bytes")));
        }
        let mut header = vec![0; header_bytes as usize];
        file.read_at(&mut header, 8)?;
        let metadata: Metadata = serde_json::from_slice(&header)
            .map_err(|cause| fault(format!("has a damaged header: {cause}")))?;
        let expected = data_start.saturating_add(metadata.data_len() as u64);
        if length != expected {
            let is_cut = |(_, info): &(String, &TensorInfo)| {
                data_start.saturating_add(info.data_offsets.1 as u64) > length
            };
            let first_cut =
                metadata.tensors().into_iter().filter(is_cut).min_by_key(|(_, info)| info.data_offsets);
            let what = first_cut
                .map_or("is too long".into(), |(tensor, _)| format!("is truncated at the tensor `{tensor}`"));
            return Err(fault(format!("{what}: it has {length} bytes, but its header describes {expected}")));
        }
        Ok((Arc::new(Self { path: path.to_owned(), file, data_start }), metadata))
    }
}

impl LocalFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = files::open(path)?;
        let bytes = file.metadata().reading(path)?.len();
        Ok(Self { path: path.to_owned(), bytes, stamp: Stamp::of(&file, path)?, file })
    }
}

impl WeightFile for LocalFile {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(buffer, offset).reading(&self.path)
    }

    fn check_unchanged(&self) -> Result<()> {
        if Stamp::of(&self.file, &self.path)? == self.stamp
            && Stamp::of(&files::open(&self.path)?, &self.path)? == self.stamp
        {
            return Ok(());
        }
        Err(Error::input(format!("`{}` changed while it was being read", self.path.display()))
            .with_hint("wait until it is complete, and try again"))
    }
}

pub fn refuse_format(name: &str, format: &str) -> Error {
    Error::input(format!("`{name}` is a {format} file, which d3pack does not read"))
        .with_hint("use the model's safetensors checkpoint")
}
