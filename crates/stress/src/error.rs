//! Why a rank cannot go on.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The run cannot start as it was asked for. Nothing is known about the library.
    #[error("{0}")]
    Usage(String),
    /// The library under test failed.
    #[error("{0}")]
    Failed(String),
    /// The library raised an exception.
    #[error("{message}")]
    Raised { message: String, stack: Vec<hangdog_model::Frame> },
    /// The process that the library runs in is gone.
    #[error("it {0}")]
    Ended(hangdog_model::Exit),
    /// Fallout from another rank's end.
    #[error("lost the connection to rank {0}")]
    PeerLost(usize),
    #[error("cannot {doing}: {cause}")]
    Io { doing: String, cause: io::Error },
    /// The coordinator ended the run.
    #[error("the run was ended")]
    Dismissed,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) trait Doing<T> {
    /// Names the action that failed, to follow "cannot".
    fn doing(self, action: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::Io { doing: action.to_string(), cause: cause.into() })
    }
}

impl From<Error> for hangdog_sys::error::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Usage(message) => Self::usage(message),
            other => Self::internal(other.to_string()),
        }
    }
}
