//! Ends the process when a case hangs or takes too much memory, since neither can be unwound.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, Once};
use std::thread;
use std::time::{Duration, Instant};

/// An ordinary case takes a few megabytes, and well under a second.
const MOST_BYTES: usize = 512 << 20;
const LONGEST: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static IS_OVER: AtomicBool = AtomicBool::new(false);
static RUNNING: Mutex<Option<(String, Instant)>> = Mutex::new(None);

struct Capped;

#[global_allocator]
static ALLOCATOR: Capped = Capped;

/// An allocator may not panic, so a thread that asks for too much waits here for the watchdog.
fn reserve(bytes: usize) {
    if LIVE_BYTES.load(Relaxed).saturating_add(bytes) > MOST_BYTES && !IS_OVER.swap(true, Relaxed) {
        loop {
            thread::sleep(POLL);
        }
    }
    LIVE_BYTES.fetch_add(bytes, Relaxed);
}

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        reserve(layout.size());
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(thread::spawn(patrol)));
}

/// Runs `work`, which is called `case` if it has to be stopped.
pub fn watch<T>(case: String, work: impl FnOnce() -> T) -> T {
    *RUNNING.lock().unwrap() = Some((case, Instant::now()));
    let result = work();
    *RUNNING.lock().unwrap() = None;
    result
}

fn patrol() {
    loop {
        thread::sleep(POLL);
        let running = RUNNING.lock().unwrap();
        let fault = match &*running {
            _ if IS_OVER.load(Relaxed) => format!("asks for over {} MiB", MOST_BYTES >> 20),
            Some((_, start)) if start.elapsed() > LONGEST => format!("has run for {LONGEST:?}"),
            _ => continue,
        };
        let case = running.as_ref().map_or("the fuzzer itself", |(case, _)| case);
        // `eprintln` would be captured, and lost with the process.
        writeln!(std::io::stderr(), "\n{case} {fault}").ok();
        std::process::exit(1);
    }
}
