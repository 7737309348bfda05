//! Reading parts of a remote file.

use std::sync::{Mutex, PoisonError};

use d3pack_base::{Error, Result};
use reqwest::{Method, Url};

use crate::download::{check_length, misbehaved, needs_network, read_block};
use crate::http::Reply;
use crate::names;
use crate::remote::Remote;
use crate::retry::Attempt;
use crate::wait::Waiter;

/// Reads any part of one file by HTTP `Range`. Threads may share it.
///
/// A part has no hash, so checking what was read is up to the caller. The cache is not used.
#[derive(derive_more::Debug)]
#[debug("RangeReader({place})")]
pub struct RangeReader {
    /// None when offline.
    remote: Option<Remote>,
    commit: String,
    path: String,
    bytes: u64,
    place: String,
    /// Where the Hub last sent us. Asking it again for every read would use up the quota.
    location: Mutex<Option<Url>>,
}

impl RangeReader {
    pub(crate) fn new(remote: Option<Remote>, commit: &str, path: String, bytes: u64, place: String) -> Self {
        Self { remote, commit: commit.into(), path, bytes, place, location: Mutex::default() }
    }

    /// Fills `buffer` with the bytes from `offset` on.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.fill(buffer, offset).map_err(|error| error.at(&self.place))
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        names::check_path(&self.path)?;
        let wanted = buffer.len();
        let length = self.bytes;
        if offset.checked_add(wanted as u64).is_none_or(|end| end > length) {
            return Err(Error::input(format!("{wanted} bytes at {offset} lie beyond its {length} bytes"))
                .with_hint("check that the file is whole and is the one meant"));
        }
        let remote = self.remote.as_ref().ok_or_else(needs_network)?;
        let mut retries = remote.http.retries;
        let mut filled = 0;
        while filled < wanted {
            let before = filled;
            let Err(failure) = self.request(remote, buffer, offset, &mut filled) else { break };
            if filled > before {
                retries = remote.http.retries;
            }
            retries.wait_after(failure, &Waiter::silent())?;
        }
        Ok(())
    }

    /// One try at the part of `buffer` that is not yet `filled`.
    fn request(&self, remote: &Remote, buffer: &mut [u8], offset: u64, filled: &mut usize) -> Attempt<()> {
        let start = offset + *filled as u64;
        let end = offset + buffer.len() as u64;
        let mut reply = self.send(remote, &format!("bytes={start}-{}", end - 1))?;
        check_length(&reply, self.bytes)?;
        match (reply.status(), reply.extent()) {
            (206, Some((first, _))) if first == start => {}
            (200, _) if (start, end) == (0, self.bytes) => {}
            (200, _) => {
                return Err(Error::environment("the server ignores `Range`, so it cannot be read in parts")
                    .with_hint("download the whole file, or set HF_ENDPOINT to a server that sends ranges")
                    .into());
            }
            (206 | 416, _) => return Err(misbehaved("the server did not send the range asked for")),
            _ => return Err(remote.refusal(&reply, &self.commit)),
        }
        let url = reply.response.url().clone();
        let mut content = reply.content();
        while *filled < buffer.len() {
            let block = read_block(&mut content, &mut buffer[*filled..])
                .map_err(|cause| remote.http.network_fault(&url, &cause))?;
            if block.is_empty() {
                return Err(misbehaved("the server's reply ended early"));
            }
            *filled += block.len();
        }
        Ok(())
    }

    fn send(&self, remote: &Remote, range: &str) -> Attempt<Reply> {
        let mut expired = None;
        loop {
            let mut location = self.location.lock().unwrap_or_else(PoisonError::into_inner);
            let Some(url) = location.clone().filter(|url| expired.as_ref() != Some(url)) else {
                // The lock is held, so that other threads use this answer instead of asking too.
                *location = None;
                let url = remote.file_url(&self.commit, &self.path);
                let reply = remote.http.send(&Method::GET, &url, Some(range))?;
                *location = (reply.status() == 206).then(|| reply.response.url().clone());
                return Ok(reply);
            };
            drop(location);
            let reply = remote.http.send(&Method::GET, &url, Some(range))?;
            if expired.is_some() || !matches!(reply.status(), 400 | 401 | 403 | 404 | 410) {
                return Ok(reply);
            }
            expired = Some(url);
        }
    }
}
