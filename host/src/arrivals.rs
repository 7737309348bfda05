//! The requests of a file or a pipe, and whether the next has arrived yet.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use d3pack_base::{Error, Result};
use d3pack_sheets::{Item, Questions};

/// The requests that are read ahead of those being answered.
const AHEAD: usize = 32;

pub struct Arrivals {
    /// An error is of the whole input, and comes in place of any request.
    items: Receiver<Result<Item>>,
    /// A file's requests have all arrived, so the same file is always packed in the same way.
    is_file: bool,
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// `-` is standard input.
pub fn open(path: &Path) -> Result<Box<dyn BufRead + Send>> {
    if is_standard_input(path) {
        Ok(Box::new(BufReader::new(io::stdin())))
    } else {
        d3pack_sheets::open(path)
    }
}

impl Arrivals {
    pub fn open(path: &Path, questions: Option<Questions>) -> Result<Self> {
        let source = open(path)?;
        let is_file = if is_standard_input(path) {
            Path::new("/dev/stdin").is_file()
        } else {
            path.is_file() || path.is_dir()
        };
        let path = path.to_owned();
        let (sender, items) = mpsc::sync_channel(AHEAD);
        // Parsing recurses, and expects a main thread's stack.
        let reading =
            std::thread::Builder::new().stack_size(8 << 20).spawn(move || {
                match d3pack_sheets::read(source, &path, questions.as_ref()) {
                    Ok(mut items) => items.try_for_each(|item| sender.send(Ok(item)).ok()),
                    Err(error) => sender.send(Err(error)).ok(),
                }
            });
        reading.map_err(|cause| Error::environment(format!("cannot start a thread: {cause}")))?;
        Ok(Self { items, is_file })
    }

    /// The next, unless that means waiting for its writer.
    pub fn ready(&mut self) -> Option<Result<Item>> {
        if self.is_file { self.next() } else { self.items.try_recv().ok() }
    }
}

impl Iterator for Arrivals {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        self.items.recv().ok()
    }
}
