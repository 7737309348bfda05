//! Takes in a request's body, with whatever goes wrong on the way.

use std::io::{self, Read, Write};
use std::sync::Mutex;

use d3pack_base::hash::{FileDigest, HashingWriter};
use tempfile::{NamedTempFile, TempPath};

use crate::{Fault, Request, Shared, locked};

const BLOCK_BYTES: u64 = 256 << 10;

/// A body that arrived whole. Its file goes when this is dropped.
pub(crate) struct Upload {
    pub path: TempPath,
    pub digest: FileDigest,
}

pub(crate) enum Received {
    Whole(Upload),
    Cut,
    Stalled,
}

pub(crate) fn body(
    reader: &mut impl Read,
    length: u64,
    logged: &Mutex<Request>,
    shared: &Shared,
) -> io::Result<Received> {
    let Request { method, target, .. } = locked(logged).clone();
    let mut interruption = None;
    let mut flip_at = None;
    if method == "PUT" || target.contains("/commit/") {
        let faults = &mut locked(&shared.state).faults;
        interruption = faults.interruption(&target, length);
        flip_at = (method == "PUT" && faults.strikes(&target, &Fault::FlipByte)).then_some(length / 2);
    }
    let stop_after = interruption.map_or(length, |(bytes, _)| bytes);
    let mut file = HashingWriter::new(NamedTempFile::new_in(&shared.store)?);
    let mut buffer = vec![0; BLOCK_BYTES as usize];
    let mut received = 0;
    while received < stop_after {
        let count = reader.read(&mut buffer[..BLOCK_BYTES.min(stop_after - received) as usize])?;
        if count == 0 {
            return Ok(Received::Cut);
        }
        let end = received + count as u64;
        if let Some(at) = flip_at.filter(|at| (received..end).contains(at)) {
            buffer[(at - received) as usize] ^= 0xFF;
        }
        file.write_all(&buffer[..count])?;
        received = end;
        locked(logged).bytes_received = end;
    }
    let (file, digest) = file.finish();
    Ok(match interruption {
        Some((_, true)) => Received::Stalled,
        Some((_, false)) => Received::Cut,
        None => Received::Whole(Upload { path: file.into_temp_path(), digest }),
    })
}
