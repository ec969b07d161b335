//! The one error type that callers see. Each module has a typed error of its own, which this one wraps.

use std::{fmt, io};

use crate::terminal_safe;

/// Why a call failed. Its message names the cause and the remedy, is safe to print in a terminal, and
/// never quotes the prompt.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: Box<dyn std::error::Error + Send + Sync>,
}

/// A module's own error, which `?` turns into an [`Error`].
pub trait Cause: std::error::Error + Send + Sync + 'static {
    /// What it is about.
    fn kind(&self) -> ErrorKind;
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The prompt is empty or has a character with no token, the model takes no system text, no tokens are
    /// asked for, the temperature is not offered, or a text is too short to score.
    Prompt,
    /// The job does not fit the context, or the context does not fit the model.
    Context,
    /// The model cannot be found, read or run under encryption.
    Model,
    /// The parameters are unknown, differ from those named, or are insecure and not named.
    Params,
    /// A file cannot be read or written, is damaged, or is of the wrong kind.
    File,
    /// Keys, request, response and model do not belong together.
    Mismatch,
    /// There is too little memory, or the system refused a thread or a pipe.
    Resources,
    /// A server cannot start, cannot be reached, or refuses a call.
    Server,
    /// A device is unknown, missing or too small, or it has failed.
    Device,
    /// The secret key has a passphrase, and none or another was given.
    Passphrase,
    /// The caller cancelled the work.
    Cancelled,
}

impl ErrorKind {
    /// Its name in JSON, such as `prompt` or `mismatch`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::Context => "context",
            Self::Model => "model",
            Self::Params => "params",
            Self::File => "file",
            Self::Mismatch => "mismatch",
            Self::Resources => "resources",
            Self::Server => "server",
            Self::Device => "device",
            Self::Passphrase => "passphrase",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Error {
    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The module's own error, if it is a `C`.
    #[doc(hidden)]
    pub fn cause<C: Cause>(&self) -> Option<&C> {
        self.cause.downcast_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&terminal_safe(&self.cause.to_string()))
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl<C: Cause> From<C> for Error {
    fn from(cause: C) -> Self {
        Self { kind: cause.kind(), cause: Box::new(cause) }
    }
}

/// The operating system refused a thread or a pipe.
#[derive(Debug)]
pub struct SystemError(pub io::Error);

impl fmt::Display for SystemError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "the system refused a thread or a pipe: {}. Raise this process's limits or use fewer threads",
            self.0
        )
    }
}

impl std::error::Error for SystemError {}

impl Cause for SystemError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Resources
    }
}
