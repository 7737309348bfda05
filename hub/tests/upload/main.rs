//! Publishing to a loopback mock Hub, with a temporary cache.

mod changes;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod official;
mod refusals;

use std::fs;
use std::time::Duration;

use common::{Recorder, TOKEN, assert_fails, reply};
use d3pack_base::hash::FileDigest;
use d3pack_base::{ErrorKind, Result, Silent};
use d3pack_hub::{Commit, CommitFile, Committed, Hub, Settings};
use d3pack_mock_hub::{Fault, MockHub, Origin, SIGNATURE};
use tempfile::TempDir;

const REPO: &str = "acme/bundle";
/// Eleven parts, so that their numbers sort differently as text.
const WEIGHTS_BYTES: u64 = 1_050_000;
const TEST_PART_BYTES: u64 = 100_000;
const TABLE_BYTES: u64 = 90_000;
/// The weights once, the table, and the two small files.
const DISTINCT_BYTES: u64 = WEIGHTS_BYTES + TABLE_BYTES + 3;
const ODD_NAME: &str = "mini/é \"q\" #1?%20.json";

struct World {
    mock: MockHub,
    source: TempDir,
    cache: TempDir,
}

fn pattern(bytes: u64) -> Vec<u8> {
    (0..bytes).map(|index| (index % 251) as u8).collect()
}

impl World {
    fn new() -> Self {
        let world =
            Self { mock: MockHub::start(), source: TempDir::new().unwrap(), cache: TempDir::new().unwrap() };
        world.mock.require_token(TOKEN);
        world.heal();
        world
    }

    fn heal(&self) {
        self.mock.clear_faults();
        self.mock.inject(Fault::PartSize(TEST_PART_BYTES));
    }

    fn hub_with(&self, change: impl FnOnce(&mut Settings)) -> Hub {
        let mut settings = Settings::new(self.mock.endpoint(), self.cache.path());
        (settings.token, settings.retry_wait) = (Some(TOKEN.into()), Duration::ZERO);
        change(&mut settings);
        Hub::new(settings).unwrap()
    }

    fn hub(&self) -> Hub {
        self.hub_with(|_| {})
    }

    fn file(&self, path: &str, content: &[u8]) -> CommitFile {
        let local = self.source.path().join(path);
        fs::create_dir_all(local.parent().unwrap()).unwrap();
        fs::write(&local, content).unwrap();
        CommitFile { path: path.into(), local, digest: FileDigest::of_bytes(content) }
    }

    /// Multipart weights (twice), a table for one PUT, a small file and an empty one, in that order.
    fn bundle(&self) -> Commit {
        let files = vec![
            self.file("mini/a/weight.bin", &pattern(WEIGHTS_BYTES)),
            self.file("mini/b/weight.bin", &pattern(WEIGHTS_BYTES)),
            self.file("mini/table.f16", &pattern(TABLE_BYTES)),
            self.file(ODD_NAME, b"{}\n"),
            self.file("mini/empty.bin", b""),
        ];
        Commit { replace: vec!["mini".into()], ..Commit::new(REPO, "Publish mini", files) }
    }

    /// Commits, and holds every success to the mock's own record and to exact progress.
    fn publish(&self, commit: &Commit) -> Result<Committed> {
        let progress = Recorder::default();
        let committed = self.hub().commit(commit, &progress)?;
        self.assert_holds(commit, &committed);
        assert_eq!(progress.advanced(), committed.bytes_sent);
        Ok(committed)
    }

    fn assert_holds(&self, commit: &Commit, committed: &Committed) {
        assert_eq!(self.mock.head(REPO, &commit.branch).as_ref(), Some(&committed.commit));
        let stored = self.mock.files(REPO, &committed.commit);
        for file in &commit.files {
            assert!(
                fs::read(&stored[&file.path]).unwrap() == fs::read(&file.local).unwrap(),
                "{}",
                file.path
            );
        }
    }

    fn paths(&self) -> Vec<String> {
        self.mock.files(REPO, "main").into_keys().collect()
    }

    fn received(&self, file: &CommitFile) -> u64 {
        self.mock.bytes_received(&file.digest.sha256)
    }

    /// How many requests had `part` in their target.
    fn count(&self, part: &str) -> usize {
        self.mock.requests().iter().filter(|request| request.target.contains(part)).count()
    }
}
