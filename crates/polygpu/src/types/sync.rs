//! Locking that survives a panic elsewhere.
//!
//! No panic of the user's unwinds through polygpu's locks, so poisoning says nothing about the data, and `Drop`
//! must not panic over it.
//!
//! `order` takes all its primitives from here, so that a model checker can put its own in their place.

use std::cell::RefCell;
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard, atomic};
use std::sync::{OnceLock, PoisonError};
pub(crate) use std::thread::{ThreadId, sleep};
pub(crate) use std::thread_local;
use std::time::Duration;

pub(crate) fn current_thread() -> ThreadId {
    std::thread::current().id()
}

/// Waits to be woken, or for `timeout` if there is one.
pub(crate) fn wait_timeout<'a, T>(
    condvar: &Condvar,
    guard: MutexGuard<'a, T>,
    timeout: Option<Duration>,
) -> MutexGuard<'a, T> {
    match timeout {
        Some(it) => condvar.wait_timeout(guard, it).unwrap_or_else(PoisonError::into_inner).0,
        None => condvar.wait(guard).unwrap_or_else(PoisonError::into_inner),
    }
}

#[inline(always)]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn wait_while<'a, T>(
    condvar: &Condvar,
    guard: MutexGuard<'a, T>,
    condition: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    condvar.wait_while(guard, condition).unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(std::sync::TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(std::sync::TryLockError::WouldBlock) => None,
    }
}

/// [`OnceLock::get_or_init`], but `None` for a call from within `init`, which would wait for itself.
/// A logger can make one, when `init` writes to the log.
pub(crate) fn get_or_init<T>(cell: &OnceLock<T>, init: impl FnOnce() -> T) -> Option<&T> {
    thread_local! {
        /// The addresses of the cells that this thread is filling.
        static FILLING: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    }
    struct Filling;
    impl Drop for Filling {
        fn drop(&mut self) {
            _ = FILLING.try_with(|cells| cells.borrow_mut().pop());
        }
    }
    let address = std::ptr::from_ref(cell).addr();
    if cell.get().is_none() && FILLING.try_with(|it| it.borrow().contains(&address)) == Ok(true) {
        return None;
    }
    Some(cell.get_or_init(|| {
        let _filling = FILLING.try_with(|cells| cells.borrow_mut().push(address)).map(|()| Filling);
        init()
    }))
}
