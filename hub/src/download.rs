//! Moves one file's bytes, hashing them on the way and resuming where an earlier try stopped.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, ErrorKind, IoContext, Result};
use reqwest::Method;

use crate::cache;
use crate::entry::{Entry, Verifier, wrong_length};
use crate::http::{ENDPOINT_HINT, Reply};
use crate::meter::Meter;
use crate::remote::Remote;
use crate::retry::{Attempt, Failure};

pub(crate) const BLOCK_BYTES: usize = 256 << 10;

/// The advice for anything that offline mode stands in the way of.
pub(crate) const OFFLINE_HINT: &str = "unset HF_HUB_OFFLINE to download it";

/// What a file gave, or how the file differs from the Hub's record.
pub(crate) type Verdict<T = FileDigest> = std::result::Result<T, String>;

/// Takes a file's bytes in order.
type Sink<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

/// One file on its way from the Hub.
pub(crate) struct Download<'a> {
    pub remote: &'a Remote,
    pub commit: &'a str,
    pub path: &'a str,
    pub entry: &'a Entry,
    pub meter: &'a Meter<'a>,
}

/// Hashes all of `file` as the start of the file that `entry` describes.
pub(crate) fn hash<'a>(
    file: &mut File,
    path: &Path,
    entry: &'a Entry,
    meter: &Meter,
) -> Result<Verifier<'a>> {
    let mut verifier = Verifier::new(entry);
    let mut buffer = vec![0; BLOCK_BYTES];
    while let block @ [_, ..] = read_block(file, &mut buffer).reading(path)? {
        verifier.update(block);
        meter.reach(verifier.bytes())?;
    }
    Ok(verifier)
}

pub(crate) fn read_block<'a>(reader: &mut impl Read, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    loop {
        match reader.read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            read => return Ok(&buffer[..read?]),
        }
    }
}

pub(crate) fn misbehaved(what: impl Into<String>) -> Failure {
    Failure::Passing(Error::environment(what).with_hint(ENDPOINT_HINT), None)
}

pub(crate) fn needs_network() -> Error {
    Error::environment("it has to come from the Hub, and offline mode is on").with_hint(OFFLINE_HINT)
}

/// Refuses content that says it belongs to a file of another length.
pub(crate) fn check_length(reply: &Reply, expected: u64) -> Attempt<()> {
    match (reply.status(), reply.extent()) {
        (200 | 206, Some((_, Some(found)))) if found != expected => {
            Err(misbehaved(format!("the server sent another file: {}", wrong_length(expected, found))))
        }
        _ => Ok(()),
    }
}

impl Download<'_> {
    /// Completes the file at `partial`, whose lock the caller holds. `opened` runs once it exists.
    ///
    /// On an error what has arrived stays, for the next run to resume.
    pub fn complete(&self, partial: &Path, opened: impl FnOnce() -> Result<()>) -> Result<Verdict> {
        cache::create_parent(partial).writing(partial)?;
        let too_long = cache::length(partial) > Some(self.entry.bytes);
        let file = File::options().read(true).write(true).create(true).truncate(too_long).open(partial);
        let mut file = file.writing(partial)?;
        opened()?;
        let verifier = hash(&mut file, partial, self.entry, self.meter)?;
        let verdict = self.transfer(verifier, &mut |block| file.write_all(block).writing(partial))?;
        // The official client trusts any blob that it finds, so a crash must not leave a hollow one.
        file.sync_all().writing(partial)?;
        Ok(verdict)
    }

    /// Gives `sink` the bytes that `verifier` has not seen yet, each of them once.
    pub fn transfer(&self, mut verifier: Verifier, sink: &mut Sink) -> Result<Verdict> {
        let mut retries = self.remote.http.retries;
        let mut use_range = true;
        while verifier.bytes() < self.entry.bytes {
            let before = verifier.bytes();
            let Err(failure) = self.request(&mut verifier, &mut use_range, sink) else { break };
            if verifier.bytes() > before {
                retries = self.remote.http.retries;
            }
            retries.wait_after(failure, &self.meter.waiter)?;
        }
        Ok(verifier.finish())
    }

    /// One request. It starts at the Hub each time, because signed URLs expire.
    fn request(&self, verifier: &mut Verifier, use_range: &mut bool, sink: &mut Sink) -> Attempt<()> {
        let http = &self.remote.http;
        let offset = verifier.bytes();
        let expected = self.entry.bytes;
        let range = (std::mem::replace(use_range, true) && offset > 0).then(|| format!("bytes={offset}-"));
        let mut reply =
            http.send(&Method::GET, &self.remote.file_url(self.commit, self.path), range.as_deref())?;
        check_length(&reply, expected)?;
        let mut position = match (reply.status(), reply.extent()) {
            (200 | 206, Some((start, _))) if start == offset || start == 0 => start,
            (206 | 416, _) => {
                *use_range = false;
                return Err(misbehaved("the server did not send the range asked for"));
            }
            _ => return Err(self.remote.refusal(&reply, self.commit)),
        };

        let url = reply.response.url().clone();
        let mut buffer = vec![0; BLOCK_BYTES];
        let mut content = reply.content();
        while position < expected {
            // Never more than the listed length, however much the server has to say.
            let mut wanted = content.by_ref().take(expected - position);
            let block =
                read_block(&mut wanted, &mut buffer).map_err(|cause| http.network_fault(&url, &cause))?;
            if block.is_empty() {
                let shortfall = wrong_length(expected, position);
                return Err(misbehaved(format!("the server's reply ended early: {shortfall}")));
            }
            // A server that ignores the range starts with bytes that the sink already has.
            let new = &block[offset.saturating_sub(position).min(block.len() as u64) as usize..];
            position += block.len() as u64;
            sink(new)?;
            verifier.update(new);
            self.meter.reach(verifier.bytes())?;
        }
        Ok(())
    }
}

/// Bytes that miss the server's own hash were damaged on the way, which says nothing against the file.
pub fn blame_network(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Check => {
            Error::environment(error.to_string()).with_hint(error.hint().unwrap_or("try again"))
        }
        _ => error,
    }
}
