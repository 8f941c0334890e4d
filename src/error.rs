use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault in the input or the environment. A fault in TVM is not an error but a verdict.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Case(#[from] CaseError),
    /// A file or an argument cannot be used.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Toolchain(String),
    #[error("the Python worker failed: {0}")]
    Worker(String),
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    /// The RPC server at this address went away, and did not come back in time.
    #[error("the RPC server {0} was lost, and did not come back")]
    Lost(String),
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { path: path.into(), error }
    }
}

/// Why a case cannot be used, and where in it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{place}: {reason}")]
pub struct CaseError {
    place: String,
    reason: String,
}

impl CaseError {
    pub(crate) fn new(place: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { place: place.into(), reason: reason.into() }
    }
}
