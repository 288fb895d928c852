//! A lock that no thread can keep from the others.
//!
//! A thread that feeds a full stream holds the stream's lock for as long as a kernel runs, and takes
//! it again before a sleeping thread has woken. Strict turns would cost a wake-up for each launch,
//! so a waiting thread may be overtaken, but only for a moment.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crate::sync::{Mutex, MutexGuard, lock, try_lock};

/// For how many microseconds a waiting thread may be overtaken.
const OVERTAKING_MICROS: u64 = 1000;

/// The time in microseconds. It is never 0.
fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64 + 1
}

#[derive(Default)]
pub(super) struct FairLock<T> {
    value: Mutex<T>,
    /// Held by the thread that is next.
    next: Mutex<()>,
    /// Since when that thread has waited, or 0.
    waiting_since: AtomicU64,
}

impl<T> FairLock<T> {
    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        if self.waiting_since.load(Relaxed) == 0
            && let Some(guard) = try_lock(&self.value)
        {
            return guard;
        }
        self.lock_contended()
    }

    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        let start = now();
        if start.saturating_sub(self.waiting_since.load(Relaxed)) < OVERTAKING_MICROS
            && let Some(guard) = try_lock(&self.value)
        {
            return guard;
        }
        let _next = lock(&self.next);
        self.waiting_since.store(start, Relaxed);
        let guard = lock(&self.value);
        self.waiting_since.store(0, Relaxed);
        guard
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        try_lock(&self.value)
    }
}
