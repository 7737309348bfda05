//! The client against a loopback mock Hub, with a temporary cache.

mod access;
mod cache;
mod common;
mod direct;
mod faults;
mod mirrors;
mod official;
mod owned;
mod ranges;
mod revisions;
mod waits;

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use common::{Recorder, TOKEN, assert_fails, reply};
use d3pack_base::{ErrorKind, Progress, Result, Silent};
use d3pack_hub::{Fetched, Hub, RemoteFile, Settings, Snapshot};
use d3pack_mock_hub::{Fault, MockHub, SIGNATURE};
use tempfile::TempDir;

const REPO: &str = "acme/tiny";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const OTHER_SHA256: &str = "abababababababababababababababababababababababababababababababab";

// The hashes are those of `sha256sum` and `git hash-object`.
const CONFIG: &str = "config.json";
const CONFIG_SHA256: &str = "e8c628edc9968ef0c668f54e0ba2636b35503357eb1aca0ddc828aeace432f67";
const CONFIG_GIT_HASH: &str = "cb5b2f69babc53f9145b45ad20b9a075d48717ef";
const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_BYTES: u64 = 1_000_000;
const WEIGHTS_SHA256: &str = "2c030d49ec131bfbbb446ad21e7a2f12cdb4f2f4f3fda3ac709dd2e68a4646c7";
const NESTED: &str = "sub dir/é #1?%20.txt";

struct World {
    mock: MockHub,
    source: TempDir,
    cache: TempDir,
}

#[derive(Default)]
struct Counter(AtomicU64);

impl Progress for Counter {
    fn advance(&self, bytes: u64) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }
    fn begin(&self, _: &str, _: u64) {
        panic!("the bar is the caller's");
    }
    fn end(&self) {
        panic!("the bar is the caller's");
    }
}

impl World {
    fn new() -> Self {
        let source = TempDir::new().unwrap();
        let cache = TempDir::new().unwrap();
        fs::create_dir(source.path().join("sub dir")).unwrap();
        let weights: Vec<u8> = (0..WEIGHTS_BYTES).map(|index| (index % 251) as u8).collect();
        for (path, content) in
            [(CONFIG, &b"{\"a\": 1}\n"[..]), (WEIGHTS, &weights), (NESTED, b"x"), ("empty", b"")]
        {
            fs::write(source.path().join(path), content).unwrap();
        }
        let mock = MockHub::start();
        mock.add_folder(REPO, COMMIT, source.path());
        Self { mock, source, cache }
    }

    fn with(faults: impl IntoIterator<Item = Fault>) -> Self {
        let world = Self::new();
        faults.into_iter().for_each(|fault| world.mock.inject(fault));
        world
    }

    fn settings(&self) -> Settings {
        Settings { retry_wait: Duration::ZERO, ..Settings::new(self.mock.endpoint(), self.cache.path()) }
    }

    fn hub_with(&self, change: impl FnOnce(&mut Settings)) -> Hub {
        let mut settings = self.settings();
        change(&mut settings);
        Hub::new(settings).unwrap()
    }

    fn hub(&self) -> Hub {
        self.hub_with(|_| {})
    }

    fn signed_in(&self) -> Hub {
        self.hub_with(|settings| settings.token = Some(TOKEN.into()))
    }

    fn offline(&self) -> Hub {
        self.hub_with(|settings| settings.offline = true)
    }

    fn snapshot(&self) -> Snapshot {
        self.hub().snapshot(REPO, COMMIT).unwrap()
    }

    /// Fetches, and holds every success to the source's content and to exact progress.
    fn fetch(&self, snapshot: &Snapshot, path: &str, pin: Option<&str>) -> Result<Fetched> {
        let file = snapshot.file(path)?.expect("the file exists");
        let counter = Counter::default();
        let fetched = snapshot.fetch(&file, pin, &counter)?;
        let content = fs::read(self.source.path().join(path)).unwrap();
        assert!(fs::read(&fetched.path).unwrap() == content, "`{path}` differs from its source");
        assert_eq!(fetched.path, snapshot.folder().join(path));
        assert_eq!([counter.0.into_inner(), fetched.digest.bytes, file.bytes], [content.len() as u64; 3]);
        assert_eq!(snapshot.missing_bytes(&file), 0);
        Ok(fetched)
    }

    fn content(&self, path: &str) -> Vec<u8> {
        fs::read(self.source.path().join(path)).unwrap()
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.cache.path().join("models--acme--tiny").join(path)
    }

    fn blob(&self, name: &str) -> PathBuf {
        self.cached("blobs").join(name)
    }

    fn blobs(&self) -> Vec<String> {
        let entries = fs::read_dir(self.cached("blobs")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

fn listed(snapshot: &Snapshot, path: &str) -> RemoteFile {
    snapshot.file(path).unwrap().expect("the file exists")
}
