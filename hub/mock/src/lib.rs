//! A loopback Hugging Face Hub for tests.
//!
//! It listens on two origins, as the real one does: the Hub, and the storage that large files redirect to.

mod fault;
mod repo;
mod routes;
mod wire;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

pub use fault::Fault;
use fault::Faults;
use repo::Repo;

/// The query of every storage URL. A client must keep it out of its messages.
pub const SIGNATURE: &str = "signature=mock-secret-signature";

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
}

/// A running mock, which stops when dropped. Its methods panic on failure, as a test should.
pub struct MockHub {
    shared: Arc<Shared>,
    listeners: Vec<(SocketAddr, JoinHandle<()>)>,
}

struct Shared {
    hub_url: String,
    storage_url: String,
    stopped: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    repos: BTreeMap<String, Repo>,
    faults: Faults,
    log: Vec<Arc<Mutex<Request>>>,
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
        let (hub, storage) = (bind(Origin::Hub, "127.0.0.1"), bind(Origin::Storage, "localhost"));
        let shared = Arc::new(Shared {
            hub_url: format!("http://{}", hub.1),
            storage_url: format!("http://localhost:{}", storage.1.port()),
            stopped: AtomicBool::new(false),
            state: Mutex::default(),
        });
        let listeners = [hub, storage].map(|(origin, address, listener)| {
            let shared = shared.clone();
            (address, thread::spawn(move || accept(&listener, origin, &shared)))
        });
        Self { shared, listeners: listeners.into() }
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

    /// Applies `fault` to every request that it can affect, until [`Self::clear_faults`].
    pub fn inject(&self, fault: Fault) {
        self.inject_at("", usize::MAX, fault);
    }

    /// Applies `fault` to the next `times` requests that it can affect and whose target contains `part`.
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
