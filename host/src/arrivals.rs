//! The requests of a file or a pipe, and whether the next has arrived yet.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use d3pack_base::{Error, IoContext, Result};
use d3pack_sheets::{Item, Questions};

/// The requests that are read ahead of those being answered.
const AHEAD: usize = 32;

pub struct Arrivals {
    /// An error is of the whole input, and comes in place of any request.
    items: Receiver<Result<Item>>,
    /// A file's requests have all arrived, so the same file is always packed in the same way.
    is_file: bool,
}

impl Arrivals {
    /// `-` is standard input.
    pub fn open(path: &Path, questions: Option<Questions>) -> Result<Self> {
        let (source, is_file): (Box<dyn Read + Send>, _) = match path == Path::new("-") {
            true => (Box::new(io::stdin()), Path::new("/dev/stdin").is_file()),
            false if path.is_dir() => return Err(io::ErrorKind::IsADirectory.into()).reading(path),
            false => (Box::new(File::open(path).reading(path)?), path.is_file()),
        };
        let path = path.to_owned();
        let (sender, items) = mpsc::sync_channel(AHEAD);
        // Parsing recurses, and expects a main thread's stack.
        let reading =
            std::thread::Builder::new().stack_size(8 << 20).spawn(move || {
                match d3pack_sheets::read(BufReader::new(source), &path, questions.as_ref()) {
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
