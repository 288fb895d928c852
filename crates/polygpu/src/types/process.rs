//! Whether this process may still touch the drivers.
//!
//! A forked child has the parent's handles and locks but none of its threads, and once `exit` has
//! begun the vendor libraries tear themselves down. In both states calls fail before they take a
//! lock, and drops do nothing.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::{Error, ErrorKind, Result, StateReason};

const LIVE: u8 = 0;
#[cfg(unix)]
const FORKED: u8 = 1;
const EXITING: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(LIVE);

#[inline]
pub(crate) fn is_live() -> bool {
    STATE.load(Relaxed) == LIVE
}

#[inline]
pub(crate) fn check() -> Result<()> {
    if is_live() { Ok(()) } else { Err(refusal()) }
}

#[cold]
fn refusal() -> Error {
    if STATE.load(Relaxed) == EXITING {
        return Error::invalid_state(
            StateReason::Exiting,
            "the process is exiting, and the drivers have shut down",
        );
    }
    Error::new(
        ErrorKind::Forked,
        "this process was forked after polygpu was initialised, and drivers do not survive that",
    )
    .with_advice("fork before the first polygpu call, or start the child as a new program")
}

/// Starts watching. Call it after each driver has initialised: exit handlers run last in, first
/// out, so ours then runs before the driver's own.
#[cfg(unix)]
pub(crate) fn watch() {
    extern "C" fn forked() {
        STATE.store(FORKED, Relaxed);
    }
    extern "C" fn exiting() {
        STATE.store(EXITING, Relaxed);
    }
    // SAFETY: both handlers only store to an atomic, which is async-signal-safe.
    unsafe {
        libc::pthread_atfork(None, None, Some(forked));
        libc::atexit(exiting);
    }
}

/// Windows has no `fork`, and runs no Rust destructor after a library has been detached.
#[cfg(not(unix))]
pub(crate) fn watch() {}
