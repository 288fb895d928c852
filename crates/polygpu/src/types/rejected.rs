//! A failure that gives its input back.

use std::fmt;

use crate::Error;

/// A failure of a call that took ownership of something, which it gives back.
/// `?` turns it into an [`Error`].
///
/// ```
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let rejected = stream.zeros::<u8>(3)?.cast::<u32>().unwrap_err();
/// assert_eq!(rejected.into_inner().len(), 3);
/// # Ok::<(), polygpu::Error>(())
/// ```
pub struct Rejected<T> {
    error: Error,
    value: T,
}

impl<T> Rejected<T> {
    pub(crate) fn new(error: Error, value: T) -> Self {
        Self { error, value }
    }

    /// The same failure, with what was passed in wrapped.
    pub(crate) fn map<U>(self, wrap: impl FnOnce(T) -> U) -> Rejected<U> {
        Rejected { error: self.error, value: wrap(self.value) }
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// What was passed in, unchanged.
    pub fn into_inner(self) -> T {
        self.value
    }
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for Rejected<T> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}
