//! The one error type.

use std::fmt;

/// The result of a call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the same terms for both vendors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such GPU, or no driver.
    NotFound,
    /// The GPU or its driver cannot do that.
    Unsupported,
    /// It needs root.
    PermissionDenied,
    /// The GPU has no such clock.
    InvalidArgument,
    /// The clocks are held by someone else.
    InvalidState,
    /// Any other failure of the driver.
    Driver,
}

/// A failure, with its [kind](Error::kind).
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice =
            if self.kind == ErrorKind::PermissionDenied { "; this needs root" } else { "" };
        write!(f, "{}{advice}", self.message)
    }
}

impl std::error::Error for Error {}
