//! The one error type.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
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
    /// The object cannot be used at the moment. [`Error::state_reason`] says why.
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
    ///
    /// In the host backend's checked mode, only the stream is spoilt.
    ///
    /// The error's log lists the kernels in flight, with a line for each stream. A kernel is in flight
    /// from its launch until polygpu has seen its stream get past it. Each name comes once, in the order
    /// of its latest launch. A line has at most 16 names, and a graph is named by its first 16 kernels.
    /// A stream remembers 128 names, so in a context with more than that, a later launch can displace an
    /// earlier one.
    DeviceFault,
    /// The operating system or the driver denied access.
    PermissionDenied,
    /// The process is a forked child of the one that initialised polygpu.
    Forked,
    /// A file, socket or thread could not be used.
    Io,
    /// Any other failure of a driver call.
    Driver,
    /// A wait reached its time limit. What it waited for goes on.
    TimedOut,
}

/// Why an object cannot be used at the moment, from [`Error::state_reason`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StateReason {
    /// A `HostRead` of the buffer is out, and the call would write it.
    HostIsReading,
    /// A `HostWrite` of the buffer is out.
    HostIsWriting,
    /// The buffer's pool is asleep.
    Asleep,
    /// The stream is recording a graph, and the call cannot be part of one.
    Capturing,
    /// The stream belongs to a capture that has ended.
    CaptureEnded,
    /// The buffer was allocated in a capture, and replays use its memory for other buffers too.
    Overwritten,
    /// The call needs the object to itself, and something else still holds it.
    StillShared,
    /// The process is exiting, and the drivers have shut down.
    Exiting,
    /// Anything else. The message says what.
    Other,
}

/// A failure: its portable [kind](Error::kind), the vendor call behind it, and what to do.
///
/// `Debug` prints the same text as `Display`, so that returning one from `main` reads well.
///
/// Code that is built on polygpu can report its own failures in the same type:
///
/// ```
/// # use polygpu_base::{Error, ErrorKind};
///
/// let cause = "12x".parse::<u32>().unwrap_err();
/// let error = Error::new(ErrorKind::InvalidArgument, "the batch size is not a number")
///     .with_advice("pass a whole number, such as 12")
///     .with_source(cause);
/// assert!(std::error::Error::source(&error).unwrap().is::<std::num::ParseIntError>());
/// ```
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug, thiserror::Error)]
struct Details {
    kind: ErrorKind,
    reason: StateReason,
    message: String,
    native: Option<Native>,
    advice: Option<String>,
    log: Option<String>,
    source: Option<Source>,
}

#[derive(Clone, Debug)]
struct Native {
    call: &'static str,
    code: i32,
    name: String,
}

/// A shared cause. It is no error itself, so that `source` gives the cause and not the `Arc`.
#[derive(Clone, Debug)]
struct Source(Arc<dyn std::error::Error + Send + Sync>);

impl std::ops::Deref for Source {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

// Only the cause's unknown type keeps the compiler from seeing these. It is never changed.
impl UnwindSafe for Source {}
impl RefUnwindSafe for Source {}

impl Error {
    /// An error of this kind. The message is one sentence, with no capital and no full stop.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            reason: StateReason::Other,
            message: message.into(),
            native: None,
            advice: None,
            log: None,
            source: None,
        }))
    }

    /// An error of the kind [`ErrorKind::InvalidState`], with its reason.
    #[cold]
    pub fn invalid_state(reason: StateReason, message: impl Into<String>) -> Self {
        let mut error = Self::new(ErrorKind::InvalidState, message);
        Arc::make_mut(&mut error.0).reason = reason;
        error
    }

    /// An error of the kind [`ErrorKind::InvalidArgument`].
    #[cold]
    #[inline(never)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// An error of the kind [`ErrorKind::Unsupported`].
    #[cold]
    #[inline(never)]
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An operating system failure while trying to `action`.
    #[cold]
    #[inline(never)]
    pub fn io(action: impl fmt::Display, error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            std::io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format!("could not {action}: {error}")).with_source(error)
    }

    /// Names the vendor call that failed, with the number and the name of its status.
    #[must_use]
    pub fn with_native(mut self, call: &'static str, code: i32, name: String) -> Self {
        Arc::make_mut(&mut self.0).native = Some(Native { call, code, name });
        self
    }

    /// Says what to do about it.
    #[cold]
    #[must_use]
    pub fn with_advice(mut self, advice: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).advice = Some(advice.into());
        self
    }

    /// Attaches the output of a compiler or another tool. A blank one counts as none.
    #[cold]
    #[must_use]
    pub fn with_log(mut self, log: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).log = Some(log.into()).filter(|log| !log.trim().is_empty());
        self
    }

    /// Keeps the error that caused this one, as its [`source`](std::error::Error::source).
    /// The message stays as it is.
    #[cold]
    #[must_use]
    pub fn with_source(
        mut self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Source(source.into().into()));
        self
    }

    /// The same failure, as another kind.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    /// The message and the vendor's status, without the log and the advice.
    pub fn summary(&self) -> String {
        self.0.summary()
    }

    /// Puts `what` in front of the message.
    #[cold]
    #[inline(never)]
    #[must_use]
    pub fn context(mut self, what: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{what}: {}", details.message);
        self
    }

    /// The portable kind of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Why the object cannot be used. It is `Some` exactly for [`ErrorKind::InvalidState`].
    pub fn state_reason(&self) -> Option<StateReason> {
        (self.0.kind == ErrorKind::InvalidState).then_some(self.0.reason)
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

impl Details {
    fn summary(&self) -> String {
        match &self.native {
            Some(Native { call, code, name }) => {
                format!("{} ({call} returned {name}, {code})", self.message)
            }
            None => self.message.clone(),
        }
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        if let Some(log) = &self.log {
            write!(f, "\n{}", log.trim_end())?;
        }
        if let Some(advice) = &self.advice {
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
