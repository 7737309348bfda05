//! Reading and comparing a snapshot's files without filling the cache.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, IoContext, Progress, Result, Silent, files, text};

use crate::download::{self, Verdict};
use crate::entry::Verifier;
use crate::fetch::{Fetch, offline_error};
use crate::remote::Remote;
use crate::{RemoteFile, Snapshot, cache};

impl Snapshot {
    /// The content of a file of at most `limit` bytes, checked against the Hub's hash.
    ///
    /// A sound copy in the cache is used, and nothing is written there.
    pub fn read(&self, file: &RemoteFile, limit: u64) -> Result<Vec<u8>> {
        self.with_fetch(file, None, &Silent, |fetch| fetch.read(limit))
    }

    /// Downloads `file` to `target`, replacing it only once the Hub's hash and `expected_sha256` hold.
    ///
    /// An interrupted download stays beside the target as `.NAME.incomplete`, and the next call resumes it.
    /// The cache is not used. `progress` is treated as by [`Self::fetch`].
    pub fn download_to(
        &self,
        file: &RemoteFile,
        expected_sha256: Option<&str>,
        target: &Path,
        progress: &dyn Progress,
    ) -> Result<FileDigest> {
        self.with_fetch(file, expected_sha256, progress, |fetch| fetch.download_to(target))
    }

    /// Writes `file` to `writer`, each byte once and in order, resuming if the connection breaks.
    ///
    /// The hashes can be checked only at the end, so after an error discard all that was written.
    /// The cache is not used. `progress` is treated as by [`Self::fetch`].
    pub fn stream(
        &self,
        file: &RemoteFile,
        expected_sha256: Option<&str>,
        writer: &mut dyn Write,
        progress: &dyn Progress,
    ) -> Result<FileDigest> {
        self.with_fetch(file, expected_sha256, progress, |fetch| fetch.stream(writer))
    }

    /// Whether `file` holds exactly `content`. It is downloaded only if the server gave no hash.
    pub fn matches(&self, file: &RemoteFile, content: &[u8]) -> Result<bool> {
        self.with_fetch(file, None, &Silent, |fetch| {
            Ok(fetch.entry.check(content).is_ok()
                && (fetch.entry.hash.is_some() || fetch.digest()? == FileDigest::of_bytes(content)))
        })
    }
}

impl Fetch<'_> {
    fn online(&self) -> Result<&Remote> {
        self.remote.ok_or_else(download::needs_network)
    }

    fn read(&self, limit: u64) -> Result<Vec<u8>> {
        if self.entry.bytes > limit {
            let length = text::size(self.entry.bytes);
            let limit = text::size(limit);
            return Err(Error::input(format!("it is {length}, over the limit of {limit}"))
                .with_hint("check that the repository and the path are the ones meant"));
        }
        let places = self.places();
        let entry = self.cached_entry();
        let mut damage = None;
        for path in [&places.link].into_iter().chain(&places.blob) {
            match files::read(path, entry.bytes).map(|content| (entry.check(&content), content)) {
                Ok((Ok(_), content)) => return Ok(content),
                Ok((Err(reason), _)) => damage = Some(reason),
                Err(_) => {}
            }
        }
        let remote = self.remote.ok_or_else(|| offline_error(damage))?;
        self.until_sound(|| {
            let mut content = Vec::new();
            Ok(self.receive(remote, &mut content)?.map(|_| content))
        })
    }

    /// The file's digest from the cache, else by downloading it.
    fn digest(&self) -> Result<FileDigest> {
        if let Some(digest) = self.cached_digest()? {
            return Ok(digest);
        }
        let remote = self.remote.ok_or_else(|| offline_error(None))?;
        self.until_sound(|| self.receive(remote, &mut io::sink()))
    }

    fn download_to(&self, target: &Path) -> Result<FileDigest> {
        let remote = self.online()?;
        let partial = partial_path(target)?;
        // Writing through a link would change some other file.
        if partial.is_symlink() {
            cache::remove(&partial)?;
        }
        let (digest, _lock) = self.until_sound(|| {
            let lock = cache::lock(&partial, &self.meter.waiter)?;
            Ok(self.download_once(remote, &partial, || Ok(()))?.map(|digest| (digest, lock)))
        })?;
        if let Err(error) = self.check_pin(&digest.sha256) {
            cache::remove(&partial)?;
            return Err(error);
        }
        fs::rename(&partial, target).writing(target)?;
        Ok(digest)
    }

    fn stream(&self, writer: &mut dyn Write) -> Result<FileDigest> {
        let digest = self
            .receive(self.online()?, writer)?
            .map_err(|damage| self.damaged("the download was wrong", &damage))?;
        self.check_pin(&digest.sha256)?;
        Ok(digest)
    }

    fn receive(&self, remote: &Remote, writer: &mut dyn Write) -> Result<Verdict> {
        let unwritable = |cause| {
            Error::environment(format!("cannot pass on the download: {cause}"))
                .with_hint("check that its destination is open and has room")
        };
        let mut write = |block: &[u8]| writer.write_all(block).map_err(unwritable);
        let verdict = self.by_way_of(remote).transfer(Verifier::new(self.entry), &mut write)?;
        writer.flush().map_err(unwritable)?;
        Ok(verdict)
    }
}

fn partial_path(target: &Path) -> Result<PathBuf> {
    let name = target.file_name().filter(|_| !target.is_dir()).ok_or_else(|| {
        Error::input(format!("`{}` is a folder", target.display())).with_hint("give the path of a file")
    })?;
    Ok(target.with_file_name(OsString::from_iter([".".as_ref(), name, ".incomplete".as_ref()])))
}
