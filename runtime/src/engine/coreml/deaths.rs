//! Noticing that a process died while Core ML loaded a graph, which no code in that process can report.
//!
//! A locked file marks each load. One that is left behind unlocked is a death, unless Ctrl-C, SIGTERM or an orderly exit
//! emptied it first.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::ComputeUnits;

/// How long a death counts.
const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 60 * 60);
const NO_MARK: c_int = -1;
const STOPS: [c_int; 2] = [libc::SIGINT, libc::SIGTERM];

/// The descriptor of this process's one mark. A second load at the same time goes unmarked.
static MARK: AtomicI32 = AtomicI32::new(NO_MARK);

/// The deaths of one compiled graph on some compute units.
pub(super) struct Deaths {
    folder: PathBuf,
    prefix: String,
}

impl Deaths {
    pub fn new(folder: &Path, units: ComputeUnits) -> Self {
        Self { folder: folder.into(), prefix: format!("loading.{units}.") }
    }

    /// Those of the last day.
    pub fn count(&self) -> usize {
        let is_recent = |data: fs::Metadata| {
            data.len() > 0
                && data.modified().is_ok_and(|time| time.elapsed().unwrap_or_default() < REMEMBERED_FOR)
        };
        self.left_behind().filter(|path| path.metadata().is_ok_and(is_recent)).count()
    }

    pub fn forget(&self) {
        self.left_behind().for_each(|path| drop(fs::remove_file(path)));
    }

    fn left_behind(&self) -> impl Iterator<Item = PathBuf> {
        let items = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let marks = items.filter(|item| item.file_name().to_string_lossy().starts_with(&self.prefix));
        marks
            .map(|item| item.path())
            .filter(|path| File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok()))
    }

    /// Runs `work` under a mark, if one can be written.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        let _mark = NamedTempFile::with_prefix_in(&self.prefix, &self.folder).ok().and_then(Mark::new);
        work()
    }
}

/// Its file goes when it is dropped.
struct Mark(NamedTempFile);

impl Mark {
    fn new(file: NamedTempFile) -> Option<Self> {
        static AT_EXIT: Once = Once::new();
        file.as_file().lock().ok()?;
        MARK.compare_exchange(NO_MARK, file.as_raw_fd(), Ordering::SeqCst, Ordering::SeqCst).ok()?;
        // SAFETY: `excuse` may run at any time.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(excuse) });
        // A program with a handler of its own goes on, or exits in order.
        replace_handlers(libc::SIG_DFL, own_handler());
        let mut mark = Self(file);
        mark.0.write_all(b"Core ML was loading a graph.\n").ok().map(|()| mark)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        replace_handlers(own_handler(), libc::SIG_DFL);
        MARK.store(NO_MARK, Ordering::SeqCst);
    }
}

fn own_handler() -> libc::sighandler_t {
    excuse_and_stop as extern "C" fn(c_int) as libc::sighandler_t
}

fn replace_handlers(old: libc::sighandler_t, new: libc::sighandler_t) {
    for signal in STOPS {
        // SAFETY: zeros are a valid `sigaction`, and `new` is the default or a handler that makes only safe calls.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == old
            {
                libc::signal(signal, new);
            }
        }
    }
}

extern "C" fn excuse() {
    // SAFETY: a signal handler may call it, and with no mark it only fails.
    unsafe { libc::ftruncate(MARK.load(Ordering::SeqCst), 0) };
}

extern "C" fn excuse_and_stop(signal: c_int) {
    excuse();
    // SAFETY: a signal handler may call both. They end the process as the signal would have.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
