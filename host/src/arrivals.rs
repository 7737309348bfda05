//! The requests of a file or a pipe, and whether the next has arrived yet.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use d3pack_base::Result;
use d3pack_runtime::{MediaPolicy, RequestItem, RequestReader};

/// The requests that are read ahead of those being answered.
const AHEAD: usize = 32;

pub struct Arrivals {
    items: Receiver<RequestItem>,
    /// A file's requests have all arrived, so the same file is always packed in the same way.
    is_file: bool,
}

impl Arrivals {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let reader = (path != Path::new("-")).then(|| RequestReader::open(path)).transpose()?;
        let is_file = if reader.is_some() { path } else { Path::new("/dev/stdin") }.is_file();
        let (sender, items) = mpsc::sync_channel(AHEAD);
        // Parsing recurses, and expects a main thread's stack.
        let reading = std::thread::Builder::new().stack_size(8 << 20).spawn(move || match reader {
            Some(mut reader) => reader.try_for_each(|item| sender.send(item).ok()),
            None => RequestReader::new(io::stdin().lock(), MediaPolicy::default())
                .try_for_each(|item| sender.send(item).ok()),
        });
        reading
            .map_err(|cause| d3pack_base::Error::environment(format!("cannot start a thread: {cause}")))?;
        Ok(Self { items, is_file })
    }

    /// The next, unless that means waiting for its writer.
    pub fn ready(&mut self) -> Option<RequestItem> {
        if self.is_file { self.next() } else { self.items.try_recv().ok() }
    }
}

impl Iterator for Arrivals {
    type Item = RequestItem;

    fn next(&mut self) -> Option<RequestItem> {
        self.items.recv().ok()
    }
}
