//! A loopback Hugging Face Hub for tests.
//!
//! It listens on two origins, as the real one does: the Hub, and the storage that large files redirect to.
//! It takes uploads too, and keeps them in a temporary folder. `official_client.py` holds it to the protocol
//! that `huggingface_hub` speaks.

mod fault;
mod lfs;
mod receive;
mod repo;
mod routes;
mod wire;
mod writes;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use d3pack_base::hash::FileDigest;
use tempfile::TempDir;

pub use fault::Fault;
use fault::Faults;
use lfs::Multipart;
use repo::Repo;

/// The query of every storage URL. A client must keep it out of its messages.
pub const SIGNATURE: &str = "signature=mock-secret-signature";

/// An upload longer than this goes in parts of this length.
pub const PART_BYTES: u64 = 5 << 20;

/// Which of the two servers a request reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The endpoint.
    Hub,
    /// Where large files redirect to.
    Storage,
}

/// One line of the request log.
#[derive(Clone, Debug)]
pub struct Request {
    /// The server that was asked.
    pub origin: Origin,
    /// Such as `GET`.
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    /// The `Authorization` header.
    pub authorization: Option<String>,
    /// The `Range` header.
    pub range: Option<String>,
    /// The reply's status, or zero if there was none.
    pub status: u16,
    /// The repository path of the file whose content the reply carried.
    pub file: Option<String>,
    /// The bytes of body sent so far.
    pub bytes_sent: u64,
    /// The `Content-Type` header.
    pub content_type: Option<String>,
    /// The bytes of the request's own body that have arrived.
    pub bytes_received: u64,
    /// The small files that a commit carried inside it.
    pub inline: Vec<FileDigest>,
}

/// A running mock, which stops when dropped. Its methods panic on failure, as a test should.
pub struct MockHub {
    shared: Arc<Shared>,
    listeners: Vec<(SocketAddr, JoinHandle<()>)>,
    _store: TempDir,
}

struct Shared {
    hub_url: String,
    storage_url: String,
    store: PathBuf,
    stopped: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    repos: BTreeMap<String, Repo>,
    faults: Faults,
    log: Vec<Arc<Mutex<Request>>>,
    /// The only token that counts, if any is singled out.
    token: Option<String>,
    /// By upload number. None once it has ended.
    multiparts: Vec<Option<Multipart>>,
}

impl State {
    /// Whether `request` may write, and read private repositories.
    fn admits(&self, request: &Request) -> bool {
        let given = request.authorization.as_deref().and_then(|value| value.strip_prefix("Bearer "));
        given.is_some_and(|given| self.token.as_deref().is_none_or(|token| token == given))
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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

    /// How much of the content with this SHA-256 the log shows as uploaded, to storage or inside commits.
    pub fn bytes_received(&self, sha256: &str) -> u64 {
        let requests = self.requests();
        let puts =
            requests.iter().filter(|request| request.method == "PUT" && request.target.contains(sha256));
        let inline = requests.iter().flat_map(|request| &request.inline).filter(|file| file.sha256 == sha256);
        puts.map(|put| put.bytes_received).chain(inline.map(|file| file.bytes)).sum()
    }
}

fn accept(listener: &TcpListener, origin: Origin, shared: &Arc<Shared>) {
    for stream in listener.incoming().flatten() {
        if shared.stopped.load(Ordering::SeqCst) {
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
