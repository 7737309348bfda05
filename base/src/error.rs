use std::{fmt, io, path::Path};

use crate::Fault;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose problem an error is. The command line turns it into the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Something was checked and found wrong.
    Check,
    /// The arguments or the input cannot be used.
    Input,
    /// The machine or the network got in the way.
    Environment,
}

impl ErrorKind {
    /// The process exit status for this kind.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Check => 1,
            Self::Input => 2,
            Self::Environment => 3,
        }
    }
}

/// What went wrong, and what to do about it. `Display` gives the message without the hint.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    fault: Option<Box<Fault>>,
}

impl Error {
    /// A check that failed.
    pub fn check(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Check, message: message.into(), hint: None, fault: None }
    }

    /// Bad arguments or input.
    pub fn input(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Input, message: message.into(), hint: None, fault: None }
    }

    /// A fault of the machine or the network.
    pub fn environment(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Environment, message: message.into(), hint: None, fault: None }
    }

    /// Sets the next step for the user.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Sets the next step unless the error already has a more specific one.
    #[must_use]
    pub fn or_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint.get_or_insert_with(|| hint.into());
        self
    }

    /// Records the cause.
    #[must_use]
    pub fn because(mut self, fault: Fault) -> Self {
        self.fault = Some(fault.into());
        self
    }

    /// Puts `place: ` before the message.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Whose problem this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause, where it is one that a program can act on.
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_deref()
    }

    /// The next step for the user, where one is known.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

impl std::error::Error for Error {}

/// Names the file in an I/O error.
pub trait IoContext<T> {
    /// For input: a file that is absent, short or of the wrong sort is the caller's mistake.
    fn reading(self, path: &Path) -> Result<T>;
    /// For output: any failure is the environment's.
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn reading(self, path: &Path) -> Result<T> {
        use io::ErrorKind::*;
        self.map_err(|cause| {
            let message = format!("cannot read `{}`: {cause}", path.display());
            match cause.kind() {
                NotFound | IsADirectory | NotADirectory => Error::input(message).with_hint("check the path"),
                UnexpectedEof | InvalidData | InvalidInput => Error::input(message),
                PermissionDenied => Error::environment(message).with_hint("check the file's permissions"),
                _ => Error::environment(message),
            }
            .because(Fault::File { path: path.into(), kind: cause.kind() })
        })
    }

    fn writing(self, path: &Path) -> Result<T> {
        use io::ErrorKind::*;
        self.map_err(|cause| {
            let hint = match cause.kind() {
                StorageFull | QuotaExceeded | FileTooLarge => "free some space or write to another disk",
                _ => "choose a folder that you can write to",
            };
            Error::environment(format!("cannot write `{}`: {cause}", path.display()))
                .with_hint(hint)
                .because(Fault::File { path: path.into(), kind: cause.kind() })
        })
    }
}
