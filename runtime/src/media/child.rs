//! Runs `ffmpeg` or `ffprobe` with a deadline, and never leaves it behind.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use d3pack_base::{Error, Fault, Result};

use crate::Cancellation;

/// A damaged video can draw a complaint for every frame. Only the first is shown.
const MAX_COMPLAINT_BYTES: u64 = 1024;

pub(super) const VIDEO_HINT: &str = "give a whole MP4, QuickTime, WebM or Matroska video";
pub(super) const INSTALL_HINT: &str = "install FFmpeg 5.1 or later (`brew install ffmpeg` or `apt install ffmpeg`), \
    or give the video as an array of images";

/// When a program is stopped.
pub(super) struct Deadline {
    pub time: Instant,
    pub cancellation: Cancellation,
}

impl Deadline {
    fn wait<T>(&self, receiver: &mpsc::Receiver<Result<T>>) -> Result<T> {
        loop {
            match receiver.recv_timeout(Duration::from_millis(20)) {
                Ok(outcome) => return outcome,
                Err(mpsc::RecvTimeoutError::Timeout) if Instant::now() < self.time => {
                    self.cancellation.check()?
                }
                Err(_) => {
                    return Err(Error::input("decoding it takes too long")
                        .with_hint("shorten the video, or scale it down"));
                }
            }
        }
    }
}

/// Gives the program's output to `consume`, which reads it to the end unless it fails.
pub(super) fn run<T: Send>(
    command: &mut Command,
    deadline: &Deadline,
    consume: impl FnOnce(&mut dyn BufRead) -> Result<T> + Send,
) -> Result<T> {
    run_noting(command, deadline, consume).map(|(value, _)| value)
}

/// The same, with the first complaint of a program that succeeded all the same.
pub(super) fn run_noting<T: Send>(
    command: &mut Command,
    deadline: &Deadline,
    consume: impl FnOnce(&mut dyn BufRead) -> Result<T> + Send,
) -> Result<(T, String)> {
    let program = command.get_program().display().to_string();
    let cannot_run = |cause: io::Error| {
        let error = match cause.kind() {
            io::ErrorKind::NotFound => {
                Error::environment(format!("reading a video needs `{program}`, which is not on the PATH"))
                    .because(Fault::MissingProgram { program: program.clone() })
            }
            _ => Error::environment(format!("cannot run `{program}`: {cause}")),
        };
        error.with_hint(INSTALL_HINT)
    };
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot_run)?;
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
    let (outcome, status, complaint) = thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        let complaint = scope.spawn(|| first_line(stderr));
        scope.spawn(move || sender.send(consume(&mut BufReader::new(stdout))).is_ok());
        let outcome = deadline.wait(&receiver);
        if outcome.is_err() {
            // This fails only if the program has already ended.
            let _ = child.kill();
        }
        (outcome, child.wait(), complaint.join().unwrap_or_default())
    });
    let value = outcome?;
    let status = status.map_err(cannot_run)?;
    if status.success() {
        Ok((value, complaint))
    } else if status.code().is_none() || complaint.starts_with("Unrecognized option") {
        Err(Error::environment(format!("`{program}` failed ({status}) {complaint}")).with_hint(INSTALL_HINT))
    } else if complaint.contains("not on whitelist") {
        Err(Error::input("it is not in a supported video format; playlists are never followed")
            .with_hint(VIDEO_HINT))
    } else {
        Err(Error::input(format!("it is corrupt or not a video ({program}: {complaint})"))
            .with_hint(VIDEO_HINT))
    }
}

/// The first line without what FFmpeg puts before it: a component and its address, or the file's path.
fn first_line(mut stderr: impl Read) -> String {
    let mut bytes = Vec::new();
    // The rest is drained so that the program never blocks. A failure to read only shortens a message.
    let _ = stderr.by_ref().take(MAX_COMPLAINT_BYTES).read_to_end(&mut bytes);
    let _ = io::copy(&mut stderr, &mut io::sink());
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().next().unwrap_or_default();
    let separator = if line.starts_with("file:") { ": " } else { "] " };
    line.rsplit(separator).next().unwrap_or_default().trim().into()
}
