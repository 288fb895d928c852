//! CUDA's error codes, and each thread's last error.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::{Mutex, OnceLock};

use polygpu::{Error, ErrorKind, StateReason};

use crate::lock;

/// A `cudaError_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Code(i32);

impl Code {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_VALUE: Self = Self(1);
    pub const UNLOADING: Self = Self(4);
    pub const INVALID_CONFIGURATION: Self = Self(9);
    pub const INVALID_PITCH: Self = Self(12);
    pub const INVALID_SYMBOL: Self = Self(13);
    pub const INVALID_DIRECTION: Self = Self(21);
    pub const MISSING_CONFIGURATION: Self = Self(52);
    pub const INVALID_FUNCTION: Self = Self(98);
    pub const INVALID_DEVICE: Self = Self(101);
    pub const UNSUPPORTED_LIMIT: Self = Self(215);
    pub const PEER_UNSUPPORTED: Self = Self(217);
    pub const INVALID_HANDLE: Self = Self(400);
    pub const ILLEGAL_STATE: Self = Self(401);
    pub const NOT_READY: Self = Self(600);
    pub const PEER_ALREADY_ENABLED: Self = Self(704);
    pub const PEER_NOT_ENABLED: Self = Self(705);
    pub const ALREADY_REGISTERED: Self = Self(712);
    pub const NOT_REGISTERED: Self = Self(713);
    pub const COOPERATIVE_TOO_LARGE: Self = Self(720);
    pub const CAPTURE_UNSUPPORTED: Self = Self(900);
    pub const CAPTURE_UNMATCHED: Self = Self(903);
    pub const CAPTURED_EVENT: Self = Self(907);

    fn of(error: &Error) -> Self {
        match (error.kind(), error.state_reason()) {
            (_, Some(StateReason::Exiting)) => Self::UNLOADING,
            (_, Some(StateReason::Capturing)) => Self::CAPTURE_UNSUPPORTED,
            (ErrorKind::InvalidArgument, _) => Self::INVALID_VALUE,
            (ErrorKind::OutOfMemory, _) => Self(2),
            (ErrorKind::Forked, _) => Self(3),
            (ErrorKind::InvalidLaunch, _) => Self::INVALID_CONFIGURATION,
            (ErrorKind::SignatureMismatch, _) => Self::INVALID_FUNCTION,
            (ErrorKind::NoDevice, _) => Self(100),
            (ErrorKind::InvalidImage, _) => Self(200),
            (ErrorKind::Compile | ErrorKind::Unavailable, _) => Self(209),
            (ErrorKind::Io, _) => Self(304),
            (ErrorKind::WrongContext, _) => Self::INVALID_HANDLE,
            (ErrorKind::InvalidState, _) => Self::ILLEGAL_STATE,
            (ErrorKind::NotFound, _) => Self(500),
            (ErrorKind::DeviceFault, _) if error.summary().contains("assertion `") => Self(710),
            // The driver numbers its faults as the runtime does.
            (ErrorKind::DeviceFault, _) => {
                Self(error.native_code().filter(|it| (700..720).contains(it)).unwrap_or(719))
            }
            (ErrorKind::PermissionDenied, _) => Self(800),
            (ErrorKind::Unsupported, _) => Self(801),
            (ErrorKind::TimedOut, _) => Self(909),
            _ => Self(999),
        }
    }

    /// A failure with this code.
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { code: self, error: Error::invalid(message) }
    }
}

/// An error, with the code that C++ gets for it.
#[derive(Clone)]
pub(crate) struct Failure {
    pub code: Code,
    pub error: Error,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: Code::of(&error), error }
    }
}

#[derive(Default)]
struct Pending {
    /// What `cudaGetLastError` takes.
    last: Option<Failure>,
    /// One that no launcher can have dealt with, even if it took the code.
    grave: Option<Error>,
}

thread_local!(static PENDING: RefCell<Pending> = RefCell::default());

static FIRST_FAULT: OnceLock<Error> = OnceLock::new();

/// Takes the error that the runtime's calls on this thread have left, with polygpu's own text.
///
/// That is the one that `cudaGetLastError` would take. A kernel that did not compile or that faulted
/// is reported even if the launcher has taken its code. Those are also printed to standard error, since
/// many launchers check nothing.
pub fn take_error() -> polygpu::Result<()> {
    let Pending { last, grave } = PENDING.try_with(RefCell::take).unwrap_or_default();
    grave.or(last.map(|it| it.error)).map_or(Ok(()), Err)
}

/// The first kernel that faulted, or did not compile, which any call of the runtime has met, on any thread.
pub fn first_fault() -> Option<&'static Error> {
    FIRST_FAULT.get()
}

/// Does the work of one call from C++.
#[inline]
pub(crate) fn call(work: impl FnOnce() -> Outcome) -> Code {
    work().map_or_else(note, |()| Code::SUCCESS)
}

/// The same for a call that releases something. When the process is ending, that is done.
pub(crate) fn release(work: impl FnOnce() -> Outcome) -> Code {
    call(|| {
        work()
            .or_else(|failure| if failure.code == Code::UNLOADING { Ok(()) } else { Err(failure) })
    })
}

#[cold]
fn note(failure: Failure) -> Code {
    use ErrorKind::*;
    let (code, error) = (failure.code, &failure.error);
    if code == Code::NOT_READY {
        return code;
    }
    if matches!(error.kind(), DeviceFault | Compile) {
        FIRST_FAULT.get_or_init(|| error.clone());
    }
    let is_grave = matches!(
        error.kind(),
        Compile
            | Unavailable
            | Unsupported
            | InvalidImage
            | SignatureMismatch
            | DeviceFault
            | NoDevice
    );
    if is_grave {
        print_once(error);
    }
    // A thread that is ending has no place for it.
    let _ = PENDING.try_with(|pending| {
        let mut pending = pending.borrow_mut();
        if is_grave && error.kind() != Unsupported {
            pending.grave.get_or_insert_with(|| error.clone());
        }
        pending.last = Some(failure.clone());
    });
    code
}

/// A code alone would hide the compiler's messages, or the line of a fault.
pub(crate) fn print_once(error: &Error) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    // Each later call repeats a fault, in other words.
    let key = if error.kind() == ErrorKind::DeviceFault { String::new() } else { error.summary() };
    if lock(&PRINTED).insert(key) {
        let _ = writeln!(std::io::stderr(), "polygpu: {error}");
    }
}

/// Where C++ wants a result. It may be null.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Stores what `value` gives, which is not called if there is no place for it.
pub(crate) fn give<T>(place: Out<'_, T>, value: impl FnOnce() -> Outcome<T>) -> Code {
    call(|| {
        let place = place
            .ok_or_else(|| Code::INVALID_VALUE.because("the pointer for the result is null"))?;
        value().map(|it| _ = place.write(it))
    })
}

/// Stores `value`, if it is wanted.
pub(crate) fn offer<T>(place: Out<'_, T>, value: T) {
    if let Some(place) = place {
        place.write(value);
    }
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_last_error(clears: bool) -> Code {
    let code = PENDING.try_with(|pending| {
        let last = &mut pending.borrow_mut().last;
        if clears { last.take().map(|it| it.code) } else { last.as_ref().map(|it| it.code) }
    });
    code.ok().flatten().unwrap_or(Code::SUCCESS)
}

/// Makes a failure that a header has found the last error.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_fail(code: Code) -> Code {
    note(code.because(format!("a call of the CUDA runtime failed with error {}", code.0)))
}
