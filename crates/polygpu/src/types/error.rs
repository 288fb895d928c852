//! The one error type.

use std::fmt;
use std::sync::Arc;

/// The result of a polygpu call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms that mean the same on every backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no GPU to use: no vendor library, only a stub, or no device.
    NoDevice,
    /// A driver or compiler that the call needs is missing, too old or broken.
    Unavailable,
    /// The device, driver or backend lacks a capability.
    Unsupported,
    /// An argument was refused, and nothing was changed.
    InvalidArgument,
    /// Objects of two contexts were used together.
    WrongContext,
    /// The object cannot be used at the moment.
    InvalidState,
    /// Device or host memory ran out. The context stays usable.
    OutOfMemory,
    /// Kernel source did not compile. [`Error::log`] has the compiler's output.
    Compile,
    /// A binary image is damaged, or has no code for the device.
    InvalidImage,
    /// No kernel or device has that name or number.
    NotFound,
    /// The declared arguments are not the kernel's.
    SignatureMismatch,
    /// A launch passes a limit of the device or the kernel.
    InvalidLaunch,
    /// A kernel faulted. The context is dead, and later calls name this fault.
    DeviceFault,
    /// The operating system or the driver denied access.
    PermissionDenied,
    /// The process is a forked child of the one that initialised polygpu.
    Forked,
    /// A file, socket or thread could not be used.
    Io,
    /// Any other failure of a driver call.
    Driver,
}

/// A failure: its portable [kind](Error::kind), the vendor call behind it, and what to do.
///
/// `Debug` prints the same text as `Display`, so that returning one from `main` reads well.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    native: Option<Native>,
    advice: Option<String>,
    log: Option<String>,
}

#[derive(Clone)]
struct Native {
    call: &'static str,
    code: i32,
    name: String,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            native: None,
            advice: None,
            log: None,
        }))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An operating system failure while trying to `action`.
    #[cold]
    #[inline(never)]
    pub(crate) fn io(action: impl fmt::Display, error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            std::io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format!("could not {action}: {error}"))
    }

    /// Names the vendor call that failed, and its status.
    #[cfg(any(feature = "cuda", feature = "rocm"))]
    pub(crate) fn with_native(mut self, call: &'static str, code: i32, name: String) -> Self {
        Arc::make_mut(&mut self.0).native = Some(Native { call, code, name });
        self
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn with_advice(mut self, advice: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).advice = Some(advice.into());
        self
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn with_log(mut self, log: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).log = Some(log.into()).filter(|log| !log.trim().is_empty());
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    /// The message and the vendor's status, without the log and the advice.
    pub fn summary(&self) -> String {
        match &self.0.native {
            Some(Native { call, code, name }) => {
                format!("{} ({call} returned {name}, {code})", self.0.message)
            }
            None => self.0.message.clone(),
        }
    }

    /// Puts `what` in front of the message.
    #[cold]
    #[inline(never)]
    pub(crate) fn context(mut self, what: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{what}: {}", details.message);
        self
    }

    /// The portable kind of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The vendor function that failed, such as `cuMemAlloc`.
    pub fn call(&self) -> Option<&str> {
        self.0.native.as_ref().map(|native| native.call)
    }

    /// The vendor's status code.
    pub fn native_code(&self) -> Option<i32> {
        self.0.native.as_ref().map(|native| native.code)
    }

    /// The vendor's name for the status, such as `CUDA_ERROR_OUT_OF_MEMORY`.
    pub fn native_name(&self) -> Option<&str> {
        self.0.native.as_ref().map(|native| native.name.as_str())
    }

    /// What to do about it, where that is known.
    pub fn advice(&self) -> Option<&str> {
        self.0.advice.as_deref()
    }

    /// The output of the compiler, linker or loader that failed.
    pub fn log(&self) -> Option<&str> {
        self.0.log.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        if let Some(log) = self.log() {
            write!(f, "\n{}", log.trim_end())?;
        }
        if let Some(advice) = self.advice() {
            write!(f, "\nhelp: {advice}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}

/// A failure of a call that took ownership of something, which it gives back.
/// `?` turns it into an [`Error`].
pub struct Rejected<T> {
    error: Error,
    value: T,
}

impl<T> Rejected<T> {
    pub(crate) fn new(error: Error, value: T) -> Self {
        Self { error, value }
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

impl<T> std::error::Error for Rejected<T> {}
