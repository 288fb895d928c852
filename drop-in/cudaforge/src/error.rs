//! Why a build failed.

use std::{fmt, io};

/// A result with that.
pub type Result<T> = std::result::Result<T, Error>;

/// polygpu's error, which a build script can also make from one of its own files'.
pub struct Error(pub polygpu_compile::Error);

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self(polygpu_compile::Error::invalid(message))
    }

    pub(crate) fn io(action: impl fmt::Display, error: io::Error) -> Self {
        Self(polygpu_compile::Error::io(action, error))
    }
}

impl From<polygpu_compile::Error> for Error {
    fn from(error: polygpu_compile::Error) -> Self {
        Self(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::io("use a file", error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// This is what cargo shows when `main` returns it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl std::error::Error for Error {}
