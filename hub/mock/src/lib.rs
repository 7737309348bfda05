//! A loopback Hugging Face Hub for tests.
//!
//! It listens on two origins, as the real one does: the Hub, and the storage that large files redirect to.
//! It takes uploads from `huggingface_hub`, by LFS or Xet, and keeps them in a temporary folder.

mod fault;
mod lfs;
mod reads;
mod reply;
mod repo;
mod request;
mod routes;
mod state;
mod wire;
mod writes;
mod xet;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use d3pack_base::hash::FileDigest;
use tempfile::TempDir;

pub use fault::Fault;
use fault::Faults;
use repo::{StoredFile, Tree};
pub use request::{Origin, Request, SIGNATURE};
use state::{Shared, locked};
pub use xet::XET_TOKEN;

/// A running mock, which stops when dropped. Its methods panic on failure, as a test should.
pub struct MockHub {
    shared: Arc<Shared>,
    listeners: Vec<(SocketAddr, JoinHandle<()>)>,
    _store: TempDir,
}

impl MockHub {
    /// Starts an empty Hub on free loopback ports.
    pub fn start() -> Self {
        let bind = |origin, host: &str| {
            let listener = TcpListener::bind((host, 0)).expect("a free loopback port");
            (origin, listener.local_addr().expect("a bound socket has an address"), listener)
        };
        // The official client tells storage from the Hub by host name, and ignores the port.
        let hub = bind(Origin::Hub, "127.0.0.1");
        let storage = bind(Origin::Storage, "localhost");
        let store = TempDir::with_prefix("d3pack-mock-hub-").expect("a temporary folder");
        let shared = Arc::new(Shared {
            store: store.path().into(),
            hub_url: format!("http://{}", hub.1),
            storage_url: format!("http://localhost:{}", storage.1.port()),
            stopped: AtomicBool::new(false),
            state: Mutex::default(),
        });
        let listeners = [hub, storage].map(|(origin, address, listener)| {
            let shared = shared.clone();
            (address, thread::spawn(move || accept(&listener, origin, &shared)))
        });
        Self { shared, listeners: listeners.into(), _store: store }
    }

    /// The value for `HF_ENDPOINT`.
    pub fn endpoint(&self) -> &str {
        &self.shared.hub_url
    }

    /// The second origin, which serves large files.
    pub fn storage_endpoint(&self) -> &str {
        &self.shared.storage_url
    }

    /// Publishes `folder` as `commit` of `repo` and moves `main` to it.
    ///
    /// Files are hashed now and streamed from disk on request. `*.safetensors` and files from 10 MB up
    /// are LFS. A commit of 64 digits makes a SHA-256 repository.
    pub fn add_folder(&self, repo: &str, commit: &str, folder: &Path) {
        let tree = repo::scan(folder, commit)
            .unwrap_or_else(|cause| panic!("cannot serve `{}`: {cause}", folder.display()));
        self.add_tree(repo, commit, tree);
    }

    /// The same for content by path, which is kept in git or in LFS as its upload would be.
    pub fn add_files(&self, repo: &str, commit: &str, files: &BTreeMap<String, Vec<u8>>) {
        let store = |(path, content): (&String, &Vec<u8>)| {
            let source = self.shared.keep(content);
            let file = match repo::needs_lfs(path, content.len() as u64, content) {
                true => StoredFile::large(source, FileDigest::of_bytes(content), commit),
                false => StoredFile::small(source, content, commit),
            };
            (path.clone(), file)
        };
        self.add_tree(repo, commit, files.iter().map(store).collect());
    }

    fn add_tree(&self, repo: &str, commit: &str, tree: Tree) {
        locked(&self.shared.state).repos.entry(repo.into()).or_default().commits.insert(commit.into(), tree);
        self.set_ref(repo, "main", commit);
    }

    /// Points a branch or tag at a commit.
    pub fn set_ref(&self, repo: &str, name: &str, commit: &str) {
        locked(&self.shared.state)
            .repos
            .entry(repo.into())
            .or_default()
            .refs
            .insert(name.into(), commit.into());
    }

    /// Lets only `token` write and see private repositories. Otherwise any token may, but one is needed.
    pub fn require_token(&self, token: &str) {
        locked(&self.shared.state).token = Some(token.into());
    }

    /// The commit that `revision` of `repo` names, if both exist.
    pub fn head(&self, repo: &str, revision: &str) -> Option<String> {
        Some(locked(&self.shared.state).repos.get(repo)?.resolve(revision)?.0.clone())
    }

    /// Each file of `repo` at `revision`, with where its content is on disk.
    pub fn files(&self, repo: &str, revision: &str) -> BTreeMap<String, PathBuf> {
        let state = locked(&self.shared.state);
        let found = state.repos.get(repo).and_then(|repo| repo.resolve(revision));
        let (_, tree) = found.unwrap_or_else(|| panic!("there is no `{repo}` at `{revision}`"));
        tree.iter().map(|(path, file)| (path.clone(), file.source.clone())).collect()
    }

    /// Applies `fault` to every request that it can affect, until [`Self::clear_faults`].
    pub fn inject(&self, fault: Fault) {
        self.inject_at("", usize::MAX, fault);
    }

    /// Applies `fault` to the next `times` requests that it can affect and whose target contains `part`.
    ///
    /// An upload's target has `/lfs/`, the content's SHA-256 and, for one part of it, `/part/NUMBER?`.
    pub fn inject_at(&self, part: &str, times: usize, fault: Fault) {
        locked(&self.shared.state).faults.add(part, times, fault);
    }

    /// Lets go of the requests that [`Fault::Hold`] keeps waiting.
    pub fn release(&self) {
        locked(&self.shared.state).faults.release();
    }

    /// Makes the Hub healthy again.
    pub fn clear_faults(&self) {
        locked(&self.shared.state).faults = Faults::default();
    }

    /// The log, oldest first. Whatever a client has received is already counted.
    pub fn requests(&self) -> Vec<Request> {
        locked(&self.shared.state).log.iter().map(|request| locked(request).clone()).collect()
    }

    /// Empties the log.
    pub fn clear_requests(&self) {
        locked(&self.shared.state).log.clear();
    }

    /// How much of the content of the file at `path` the log shows as sent.
    pub fn bytes_sent(&self, path: &str) -> u64 {
        let requests = self.requests();
        requests.iter().filter(|sent| sent.file.as_deref() == Some(path)).map(|sent| sent.bytes_sent).sum()
    }

    /// How much of the content with this SHA-256 the log shows as uploaded, in any way.
    pub fn bytes_received(&self, sha256: &str) -> u64 {
        let requests = self.requests();
        let puts =
            requests.iter().filter(|request| request.method == "PUT" && request.target.contains(sha256));
        let whole =
            requests.iter().flat_map(|request| &request.delivered).filter(|file| file.sha256 == sha256);
        puts.map(|put| put.bytes_received).chain(whole.map(|file| file.bytes)).sum()
    }
}

fn accept(listener: &TcpListener, origin: Origin, shared: &Arc<Shared>) {
    for stream in listener.incoming().flatten() {
        if shared.has_stopped() {
            return;
        }
        let shared = shared.clone();
        // An error here is a client that went away, which is its right.
        thread::spawn(move || wire::serve(stream, origin, &shared).ok());
    }
}

impl Drop for MockHub {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        for (address, thread) in self.listeners.drain(..) {
            // A connection wakes the listener, which then sees the flag.
            if TcpStream::connect(address).is_ok() {
                thread.join().ok();
            }
        }
    }
}
