//! Keeping captures apart from the calls that would spoil them.
//!
//! A driver fails every open capture when any thread waits for the whole device. Other libraries
//! wait like that when they make or destroy a handle.

use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use crate::order::Deadline;
use crate::sync::{lock, wait_timeout};
use crate::{Error, Result, StateReason, process};

/// How long a new capture waits for such a call, whose kernels may be waiting for its thread.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Shared by all the contexts whose captures one such call spoils.
#[derive(Default)]
pub(crate) struct Captures {
    state: Mutex<State>,
    exclusions_ended: Condvar,
}

#[derive(Default)]
struct State {
    open: usize,
    /// The thread of each [`Exclusion`].
    exclusions: Vec<ThreadId>,
    /// Dropped when the last capture ends.
    postponed: Vec<Box<dyn Send>>,
}

/// Counts as an open capture while it lives.
pub(crate) struct OpenCapture(Arc<Captures>);

/// No capture is open while it lives.
pub(crate) struct Exclusion<'a>(&'a Captures, ThreadId);

impl Captures {
    /// Waits for the calls that exclude captures.
    pub fn open(self: &Arc<Self>) -> Result<OpenCapture> {
        let (mut state, deadline) = (lock(&self.state), Deadline::after(LONGEST_WAIT));
        if state.exclusions.contains(&thread::current().id()) {
            let message = "a capture cannot begin within `interop::outside_captures`";
            return Err(Error::invalid_state(StateReason::Other, message));
        }
        while !state.exclusions.is_empty() {
            let left = deadline.left().map_err(|error| {
                error.context(
                    "a capture cannot begin while another thread waits for the whole device",
                )
            })?;
            state = wait_timeout(&self.exclusions_ended, state, left);
        }
        state.open += 1;
        Ok(OpenCapture(self.clone()))
    }

    /// `None` if a capture is open.
    pub fn exclude(&self) -> Option<Exclusion<'_>> {
        let mut state = lock(&self.state);
        (state.open == 0).then(|| {
            let thread = thread::current().id();
            state.exclusions.push(thread);
            Exclusion(self, thread)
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
        let mut state = lock(&self.0.state);
        if let Some(index) = state.exclusions.iter().position(|&thread| thread == self.1) {
            state.exclusions.swap_remove(index);
        }
        self.0.exclusions_ended.notify_all();
    }
}
