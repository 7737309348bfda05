//! Moves one file's bytes, hashing them on the way and resuming where an earlier try stopped.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, IoContext, Progress, Result};
use reqwest::Method;

use crate::cache;
use crate::entry::{Entry, Verifier, wrong_length};
use crate::http::ENDPOINT_HINT;
use crate::remote::Remote;
use crate::retry::{Attempt, Failure};

const BLOCK_BYTES: usize = 256 << 10;

/// A file's digest, or how the file differs from the Hub's record.
pub(crate) type Verdict = std::result::Result<FileDigest, String>;

/// Reports the furthest offset reached, so that going over bytes again does not count them twice.
pub(crate) struct Meter<'a> {
    progress: &'a dyn Progress,
    length: u64,
    furthest: Cell<u64>,
}

impl<'a> Meter<'a> {
    pub fn new(progress: &'a dyn Progress, length: u64) -> Self {
        Self { progress, length, furthest: Cell::new(0) }
    }

    fn reach(&self, offset: u64) {
        let offset = offset.min(self.length);
        if offset > self.furthest.get() {
            self.progress.advance(offset - self.furthest.replace(offset));
        }
    }
}

/// Hashes all of `reader` as the start of the file that `entry` describes.
pub(crate) fn hash<'a>(reader: &mut impl Read, entry: &'a Entry, meter: &Meter) -> io::Result<Verifier<'a>> {
    let (mut verifier, mut buffer) = (Verifier::new(entry), vec![0; BLOCK_BYTES]);
    while let block @ [_, ..] = read_block(reader, &mut buffer)? {
        verifier.update(block);
        meter.reach(verifier.bytes());
    }
    Ok(verifier)
}

fn read_block<'a>(reader: &mut impl Read, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    loop {
        match reader.read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            read => return Ok(&buffer[..read?]),
        }
    }
}

/// A file on its way into `blobs/HASH.incomplete`. The caller holds the blob's lock.
pub(crate) struct Download<'a> {
    path: &'a Path,
    file: File,
    entry: &'a Entry,
    verifier: Verifier<'a>,
    meter: &'a Meter<'a>,
}

impl<'a> Download<'a> {
    /// Opens the partial file and hashes what it already holds.
    pub fn open(path: &'a Path, entry: &'a Entry, meter: &'a Meter<'a>) -> Result<Self> {
        cache::create_parent(path).writing(path)?;
        let too_long = cache::length(path) > Some(entry.bytes);
        let opened = File::options().read(true).write(true).create(true).truncate(too_long).open(path);
        let mut file = opened.writing(path)?;
        let verifier = hash(&mut file, entry, meter).reading(path)?;
        Ok(Self { path, file, entry, verifier, meter })
    }

    /// Fetches the rest. On an error the partial file stays, for the next run to resume.
    pub fn finish(mut self, remote: &Remote, commit: &str, path: &str) -> Result<Verdict> {
        let (mut retries, mut furthest) = (remote.http.retries, self.verifier.bytes());
        while self.verifier.bytes() < self.entry.bytes {
            let Err(failure) = self.transfer(remote, commit, path) else { break };
            if self.verifier.bytes() > furthest {
                (retries, furthest) = (remote.http.retries, self.verifier.bytes());
            }
            retries.wait_after(failure)?;
        }
        // The official client trusts any blob that it finds, so a crash must not leave a hollow one.
        self.file.sync_all().writing(self.path)?;
        Ok(self.verifier.finish())
    }

    /// One request. It starts at the Hub each time, because signed URLs expire.
    fn transfer(&mut self, remote: &Remote, commit: &str, path: &str) -> Attempt<()> {
        let (http, offset, expected) = (&remote.http, self.verifier.bytes(), self.entry.bytes);
        let range = (offset > 0).then(|| format!("bytes={offset}-"));
        let mut reply = http.send(&Method::GET, &remote.file_url(commit, path), range.as_deref())?;
        let misbehaved =
            |what: String| Failure::Passing(Error::environment(what).with_hint(ENDPOINT_HINT), None);
        match (reply.status(), reply.extent()) {
            (200 | 206, Some((_, Some(found)))) if found != expected => {
                return Err(misbehaved(format!(
                    "the server sent another file: {}",
                    wrong_length(expected, found)
                )));
            }
            (200 | 206, Some((start, _))) if start == offset => {}
            (200 | 206, Some((0, _))) => self.restart()?,
            (206 | 416, _) => {
                self.restart()?;
                return Err(misbehaved("the server did not send the range asked for".into()));
            }
            _ => return Err(remote.refusal(&reply, commit)),
        }

        let mut buffer = vec![0; BLOCK_BYTES];
        while self.verifier.bytes() < expected {
            // Never more than the listed length, however much the server has to say.
            let mut wanted = reply.response.by_ref().take(expected - self.verifier.bytes());
            let block = read_block(&mut wanted, &mut buffer)
                .map_err(|cause| http.network_fault(reply.response.url(), &cause))?;
            if block.is_empty() {
                let shortfall = wrong_length(expected, self.verifier.bytes());
                return Err(misbehaved(format!("the server's reply ended early: {shortfall}")));
            }
            self.file.write_all(block).writing(self.path)?;
            self.verifier.update(block);
            self.meter.reach(self.verifier.bytes());
        }
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        self.verifier = Verifier::new(self.entry);
        self.file.set_len(0).and_then(|()| self.file.rewind()).writing(self.path)
    }
}
