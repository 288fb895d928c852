//! Whether this process may still touch the drivers.
//!
//! A forked child has the parent's handles and locks but none of its threads, and once `exit` has
//! begun the vendor libraries tear themselves down. In both states calls fail before they take a
//! lock, and drops do nothing.

use std::sync::OnceLock;
use std::sync::atomic::{
    AtomicU8, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};

use crate::{Error, ErrorKind, Result, StateReason};

const LIVE: u8 = 0;
#[cfg(unix)]
const FORKED: u8 = 1;
const EXITING: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(LIVE);

/// Whether it has neither been forked nor begun to exit.
#[inline]
pub fn is_live() -> bool {
    STATE.load(Relaxed) == LIVE
}

/// Fails unless the process [is live](is_live).
#[inline]
pub fn check() -> Result<()> {
    if is_live() { Ok(()) } else { Err(refusal()) }
}

/// How many threads are within a vendor's library.
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// A call of a vendor's library, which the process's exit waits for. HIP would otherwise tear itself
/// down under another thread's call, and crash.
pub struct InCall(());

impl InCall {
    /// Fails unless the process [is live](is_live). The call lasts until this is dropped.
    #[inline]
    pub fn begin() -> Result<Self> {
        CALLS.fetch_add(1, SeqCst);
        let call = Self(());
        if STATE.load(SeqCst) == LIVE { Ok(call) } else { Err(refusal()) }
    }
}

impl Drop for InCall {
    #[inline]
    fn drop(&mut self) {
        CALLS.fetch_sub(1, SeqCst);
    }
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

static BEFORE_FORK_OR_EXIT: OnceLock<fn()> = OnceLock::new();

/// Has `action` run before each fork and before exit, while the process is still live. It is for
/// handing deferred work to a driver. There is room for one action.
pub fn before_fork_or_exit(action: fn()) {
    BEFORE_FORK_OR_EXIT.get_or_init(|| action);
}

/// Starts watching. Call it after each driver has initialised: exit handlers run last in, first
/// out, so ours then runs before the driver's own.
#[cfg(unix)]
pub fn watch() {
    extern "C" fn leaving() {
        if let Some(action) = BEFORE_FORK_OR_EXIT.get().filter(|_| is_live()) {
            action();
        }
    }
    extern "C" fn forked() {
        STATE.store(FORKED, Relaxed);
    }
    extern "C" fn exiting() {
        leaving();
        // A call may be waiting for a kernel that never ends, so this gives up after two seconds.
        if STATE.swap(EXITING, SeqCst) == LIVE {
            for _ in (0..2000).take_while(|_| CALLS.load(SeqCst) > 0) {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
    }
    // SAFETY: all are plain functions, and the child's only stores to an atomic.
    unsafe {
        libc::pthread_atfork(Some(leaving), None, Some(forked));
        libc::atexit(exiting);
    }
}

/// Windows has no `fork`, and runs no Rust destructor after a library has been detached.
#[cfg(not(unix))]
pub fn watch() {}
