//! What the connections share.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use d3pack_base::hash::sha256_hex;

use crate::fault::Faults;
use crate::repo::Repo;
use crate::request::Request;

pub(crate) struct Shared {
    pub hub_url: String,
    pub storage_url: String,
    pub store: PathBuf,
    pub stopped: AtomicBool,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub repos: BTreeMap<String, Repo>,
    pub faults: Faults,
    pub log: Vec<Arc<Mutex<Request>>>,
    /// The only token that counts, if any is singled out.
    pub token: Option<String>,
    /// The parts of unfinished LFS uploads, by the whole's SHA-256 and their number.
    pub parts: BTreeMap<String, BTreeMap<u64, Vec<u8>>>,
    /// The chunks of each block that came by Xet.
    pub xorbs: BTreeMap<String, Vec<Vec<u8>>>,
}

impl Shared {
    pub fn has_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Keeps `content` on disk, and says where.
    pub fn keep(&self, content: &[u8]) -> PathBuf {
        let path = self.store.join(sha256_hex(content));
        if !path.exists() {
            fs::write(&path, content).expect("room in the temporary folder");
        }
        path
    }
}

impl State {
    /// Whether `request` may write, and read private repositories.
    pub fn admits(&self, request: &Request) -> bool {
        let given = request.authorization.as_deref().and_then(|value| value.strip_prefix("Bearer "));
        given.is_some_and(|given| self.token.as_deref().is_none_or(|token| token == given))
    }
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
