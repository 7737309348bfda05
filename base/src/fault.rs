//! The causes of an error that a program can act on.

use std::io;
use std::path::PathBuf;

/// What went wrong, with its facts. An error whose only remedy is for a person to read it has none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// A file could not be read or written.
    File { path: PathBuf, kind: io::ErrorKind },
    /// The folder is no bundle, or is not there.
    NotABundle { folder: PathBuf },
    /// A later release wrote the file.
    NewerFormat { found: u32, supported: u32 },
    /// The file is cut off, or is what a failed download leaves. Fetching it again helps.
    DamagedFile { path: PathBuf },
    /// The text is not JSON, or nests or holds too much, at this place. Both count from 1.
    InvalidJson { line: usize, column: usize },
    /// A request, or a part of it, is over one of the runtime's limits. `unit` is such as `bytes` or `images`.
    OverLimit { unit: &'static str, limit: u64 },
    /// A prompt has more tokens than the model or the bundle's largest bucket takes.
    PromptTooLong { tokens: usize, limit: usize },
    /// A picture has more patches than the bundle's largest vision graph, if it has any.
    PictureTooLarge { patches: usize, largest: Option<usize> },
    /// The request has media, and the model reads only text.
    NoVisionTower,
    /// A program, such as `ffmpeg`, is not installed.
    MissingProgram { program: String },
    /// There is no Core ML here, or it cannot compile, load or run a graph. The native backend needs none.
    CoreMl { graph: Option<String> },
    /// No connection to a server could be made, or offline mode forbids one.
    Unreachable,
    /// Its caller stopped the work.
    Cancelled,
    /// The disk of `folder` has too little room.
    NoRoom { folder: PathBuf, needed: u64, free: u64 },
}
