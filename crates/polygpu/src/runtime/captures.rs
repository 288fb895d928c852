//! Keeping captures apart from the calls that would spoil them.
//!
//! A driver fails every open capture when any thread waits for the whole device. Other libraries
//! wait like that when they make or destroy a handle.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::process;
use crate::sync::lock;

/// Shared by all the contexts whose captures one such call spoils.
#[derive(Default)]
pub(crate) struct Captures {
    state: Mutex<State>,
    exclusions_ended: Condvar,
}

#[derive(Default)]
struct State {
    open: usize,
    exclusions: usize,
    /// Dropped when the last capture ends.
    postponed: Vec<Box<dyn Send>>,
}

/// Counts as an open capture while it lives.
pub(crate) struct OpenCapture(Arc<Captures>);

/// No capture is open while it lives.
pub(crate) struct Exclusion<'a>(&'a Captures);

impl Captures {
    /// Waits for the calls that exclude captures.
    pub fn open(self: &Arc<Self>) -> OpenCapture {
        let state = self.exclusions_ended.wait_while(lock(&self.state), |it| it.exclusions > 0);
        state.unwrap_or_else(PoisonError::into_inner).open += 1;
        OpenCapture(self.clone())
    }

    /// `None` if a capture is open.
    pub fn exclude(&self) -> Option<Exclusion<'_>> {
        let mut state = lock(&self.state);
        (state.open == 0).then(|| {
            state.exclusions += 1;
            Exclusion(self)
        })
    }

    /// Drops `value` once no capture is open.
    pub fn drop_afterwards(&self, value: Box<dyn Send>) {
        let mut state = lock(&self.state);
        if state.open > 0 {
            state.postponed.push(value);
        }
    }
}

impl Drop for OpenCapture {
    fn drop(&mut self) {
        if !process::is_live() {
            return;
        }
        let mut state = lock(&self.0.state);
        state.open -= 1;
        let _postponed = (state.open == 0).then(|| std::mem::take(&mut state.postponed));
        drop(state);
    }
}

impl Drop for Exclusion<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).exclusions -= 1;
        self.0.exclusions_ended.notify_all();
    }
}
