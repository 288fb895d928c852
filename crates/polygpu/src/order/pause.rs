//! Keeping new work off a context, while one thread makes a call that waits for the whole device.
//!
//! That thread holds no lock meanwhile, and may queue work itself. So the call can be another
//! library's destructor, which is the user's code.

use crate::process;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Condvar, Mutex, MutexGuard, ThreadId, current_thread, lock, wait_timeout};

#[derive(Default)]
pub(super) struct Pause {
    /// Read under a queue's lock. The pausing thread takes each of those after it has set this.
    is_on: AtomicBool,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    by: Option<ThreadId>,
    /// How many callers may add work that takes no stream's lock. No pause begins beside them.
    busy: usize,
}

impl State {
    fn holds_this_thread(&self) -> bool {
        self.by.is_some_and(|thread| thread != current_thread())
    }
}

/// Ends a pause when dropped, unless it lies within another of the same thread's.
pub(super) struct Paused<'a>(Option<&'a Pause>);

impl Pause {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn holds_this_thread(&self) -> bool {
        self.is_on() && lock(&self.state).holds_this_thread()
    }

    /// Whether [`begin`](Self::begin) would succeed now.
    pub fn could_begin(&self) -> bool {
        let state = lock(&self.state);
        state.busy == 0 && !state.holds_this_thread()
    }

    /// It never waits.
    pub fn begin(&self) -> Option<Paused<'_>> {
        let mut state = lock(&self.state);
        (state.busy == 0 && !state.holds_this_thread()).then(|| {
            self.is_on.store(true, Relaxed);
            Paused(state.by.replace(current_thread()).is_none().then_some(self))
        })
    }

    fn after_pause(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        while state.holds_this_thread() {
            state = wait_timeout(&self.ended, state, None);
        }
        state
    }

    /// Waits for the end of another thread's pause.
    pub fn wait(&self) {
        drop(self.after_pause());
    }

    pub fn add_busy(&self) {
        self.after_pause().busy += 1;
    }

    pub fn remove_busy(&self) {
        lock(&self.state).busy -= 1;
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        if let Some(pause) = self.0.filter(|_| process::is_live()) {
            let mut state = lock(&pause.state);
            state.by = None;
            pause.is_on.store(false, Relaxed);
            pause.ended.notify_all();
        }
    }
}
