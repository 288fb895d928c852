//! What `order` takes from the layer of types, with shuttle's primitives in place of the system's.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    DeviceFault,
    InvalidState,
    Io,
    TimedOut,
}

pub enum StateReason {
    Asleep,
    HostIsReading,
    HostIsWriting,
}

#[derive(Clone, Debug)]
pub struct Error(ErrorKind);

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl Error {
    pub fn new(kind: ErrorKind, _: &str) -> Self {
        Self(kind)
    }

    pub fn invalid_state(_: StateReason, _: String) -> Self {
        Self(ErrorKind::InvalidState)
    }

    pub fn kind(&self) -> ErrorKind {
        self.0
    }

    pub fn log(&self) -> Option<&str> {
        None
    }

    pub fn with_log(self, _: String) -> Self {
        self
    }

    pub fn context(self, _: &str) -> Self {
        self
    }
}

pub mod process {
    pub fn is_live() -> bool {
        // Shuttle's primitives cannot be used while a failed schedule unwinds.
        !std::thread::panicking()
    }

    pub fn check() -> super::Result<()> {
        Ok(())
    }
}

pub mod sync {
    use std::time::Duration;

    pub use shuttle::sync::{Condvar, Mutex, MutexGuard, atomic};
    pub use shuttle::thread::{ThreadId, sleep};
    pub use shuttle::thread_local;

    pub fn current_thread() -> ThreadId {
        shuttle::thread::current().id()
    }

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }

    pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        mutex.try_lock().ok()
    }

    pub fn wait_timeout<'a, T>(
        condvar: &Condvar,
        guard: MutexGuard<'a, T>,
        _: Option<Duration>,
    ) -> MutexGuard<'a, T> {
        condvar.wait(guard).unwrap()
    }
}
