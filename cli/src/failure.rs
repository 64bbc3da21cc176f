//! Why the command stops early.

use std::{
    error::Error,
    fmt::{self, Display},
    io,
};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    /// The command line cannot work.
    Usage(String),
    /// The work cannot be done, for the reason given.
    Fatal(String),
    /// A thread has found a fault in the row at this position of the input.
    BadRow { position: u64, message: String },
    /// Unpacking `file` takes `bytes` that the limit cannot spare. `Job::run` names a limit
    /// that can.
    WindowTooLarge { file: String, bytes: usize },
    /// An error of the library. The budget restates it in terms of the flags.
    Library(spillmap::Error),
    /// Nobody reads the output any more.
    ClosedPipe,
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Usage(message) | Self::Fatal(message) | Self::BadRow { message, .. } => {
                f.write_str(message)
            }
            Self::WindowTooLarge { file, .. } => {
                write!(f, "{file}: its zstd window does not fit in --memory")
            }
            Self::Library(error) => error.fmt(f),
            Self::ClosedPipe => f.write_str("the output is closed"),
        }
    }
}

impl Error for Failure {}

impl From<spillmap::Error> for Failure {
    fn from(error: spillmap::Error) -> Self {
        Self::Library(error)
    }
}

impl From<spillmap::BatchError> for Failure {
    fn from(batch: spillmap::BatchError) -> Self {
        Self::Library(batch.error)
    }
}

pub trait Context<T> {
    /// Puts `subject` in front of the error.
    fn context(self, subject: impl Display) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, subject: impl Display) -> Result<T> {
        self.map_err(|error| Failure::Fatal(format!("{subject}: {error}")))
    }
}
