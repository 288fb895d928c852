//! The one error type.

use std::sync::Arc;

use polygpu_base::cause::Source;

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

/// A failure, with its [kind](Error::kind). If NVML or the system reported it, their error is its
/// [`source`](std::error::Error::source).
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}{}", if *kind == ErrorKind::PermissionDenied { "; this needs root" } else { "" })]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Source>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    /// The message is `what`, and then the cause's own.
    pub(crate) fn caused(
        kind: ErrorKind,
        what: impl std::fmt::Display,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self { kind, message: format!("{what}: {cause}"), source: Some(Source(Arc::new(cause))) }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
