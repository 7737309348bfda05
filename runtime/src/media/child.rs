//! Runs the programs of FFmpeg and libheif with a deadline, and never leaves one behind.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use d3pack_base::{Error, Fault, Result};

use super::MediaPolicy;
use crate::Cancellation;

/// A damaged video can draw a complaint for every frame. Only this much of their start and of their end is kept.
const MAX_COMPLAINT_BYTES: usize = 1024;

/// The size and date of each of those programs on the PATH. Another build may decode a file to other pixels.
pub static DECODERS: LazyLock<String> = LazyLock::new(|| {
    let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let stamp = |program| {
        let file = folders.iter().find_map(|folder| folder.join(program).metadata().ok())?;
        Some((file.len(), file.modified().ok()))
    };
    format!("{:?}", ["ffmpeg", "ffprobe", "heif-dec", "heif-convert"].map(stamp))
});

/// Runs the programs that read one image or video.
pub(super) struct Runner {
    pub deadline: Instant,
    pub cancellation: Cancellation,
    pub is_serving: bool,
}

/// A program that has ended, well or not.
pub(super) struct Finished<T> {
    pub output: T,
    pub status: ExitStatus,
    /// The first line of its standard error.
    pub complaint: String,
    /// The end of its standard error.
    pub last_complaints: String,
}

impl Runner {
    pub fn new(policy: &MediaPolicy, cancellation: Cancellation) -> Self {
        let deadline = Instant::now() + policy.limits().decoding_time;
        Self { deadline, cancellation, is_serving: *policy == MediaPolicy::DataUrls }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if self.is_serving {
            // Ctrl-C goes to the whole foreground group, and a server finishes its requests after one.
            command.process_group(0);
        }
        command
    }

    /// Gives the program's output to `consume`, which reads it to the end unless it fails.
    pub fn run<T: Send>(
        &self,
        command: &mut Command,
        consume: impl FnOnce(&mut dyn BufRead) -> Result<T> + Send,
    ) -> Result<Finished<T>> {
        let program = command.get_program().display().to_string();
        let cannot_run = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => {
                Error::environment(format!("reading it needs `{program}`, which is not on the PATH"))
                    .because(Fault::MissingProgram { program: program.clone() })
            }
            _ => Error::environment(format!("cannot run `{program}`: {cause}")).with_hint("install it again"),
        };
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(cannot_run)?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            let complaints = scope.spawn(|| start_and_end(stderr));
            scope.spawn(move || sender.send(consume(&mut BufReader::new(stdout))).is_ok());
            let output = self.wait(&receiver);
            if output.is_err() {
                // This fails only if the program has already ended.
                let _ = child.kill();
            }
            let status = child.wait().map_err(cannot_run);
            let [start, last_complaints] = complaints.join().unwrap_or_default();
            Ok(Finished { output: output?, status: status?, complaint: first_line(&start), last_complaints })
        })
    }

    fn wait<T>(&self, receiver: &mpsc::Receiver<Result<T>>) -> Result<T> {
        loop {
            match receiver.recv_timeout(Duration::from_millis(20)) {
                Ok(outcome) => return outcome,
                Err(mpsc::RecvTimeoutError::Timeout) if Instant::now() < self.deadline => {
                    self.cancellation.check()?
                }
                Err(_) => {
                    return Err(
                        Error::input("decoding it takes too long").with_hint("make it shorter or smaller")
                    );
                }
            }
        }
    }
}

/// It reads to the end, so that the program never blocks. A failure to read only shortens a message.
fn start_and_end(stderr: impl Read) -> [String; 2] {
    let mut start = Vec::new();
    let mut end = VecDeque::new();
    for byte in BufReader::new(stderr).bytes().map_while(Result::ok) {
        if start.len() < MAX_COMPLAINT_BYTES {
            start.push(byte);
        } else {
            end.pop_front();
        }
        end.push_back(byte);
    }
    [start, end.into()].map(|bytes| String::from_utf8_lossy(&bytes).into())
}

/// The first line without what FFmpeg puts before it: a component and its address, or the file's path.
fn first_line(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let separator = if line.starts_with("file:") { ": " } else { "] " };
    line.rsplit(separator).next().unwrap_or_default().trim().into()
}
