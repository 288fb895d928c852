//! Who may use an allocation next.

use std::sync::Arc;

use spin::mutex::SpinMutex;

use super::pending::{Pending, Point};
use super::timeline::{Queue, Timeline};
use crate::memory::Allocation;
use crate::{Error, ErrorKind, Result};

/// An operation's claim on an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub allocation: &'a Arc<Allocation>,
    pub writes: bool,
}

/// Why an operation cannot be queued yet.
pub(super) enum Obstacle {
    /// Its stream must wait for this first.
    Use(Point),
    Refused(&'static str),
}

#[cold]
pub(super) fn refusal(why: &str) -> Error {
    Error::new(ErrorKind::InvalidState, format!("the buffer cannot be used now: {why}"))
}

/// The pending uses of one allocation, and who else has it.
///
/// Its lock is held for nanoseconds and over no driver call. Spinning on it saves each buffer of
/// each launch an atomic exchange.
pub(crate) struct Tracker(SpinMutex<State, spin::Yield>);

struct State {
    pending: Pending,
    host_readers: u32,
    host_writer: bool,
    barred: Option<&'static str>,
}

impl State {
    #[inline]
    fn refuses(&self, writes: bool) -> Option<&'static str> {
        if self.host_writer {
            Some("the host is writing it")
        } else if writes && self.host_readers > 0 {
            Some("the host is reading it")
        } else {
            self.barred
        }
    }
}

impl Tracker {
    #[inline]
    pub fn new(pending: Pending) -> Self {
        Self(SpinMutex::new(State { pending, host_readers: 0, host_writer: false, barred: None }))
    }

    #[inline]
    pub fn pending_mut(&mut self) -> &mut Pending {
        &mut self.0.get_mut().pending
    }

    /// The usual case of [`claim`](Self::claim): the stream has used it before, and nothing is in its way.
    #[inline(always)]
    pub(super) fn claim_again(&self, writes: bool, on: &Arc<Timeline>, sequence: u64) -> bool {
        self.0.try_lock().is_some_and(|mut state| {
            state.refuses(writes).is_none() && state.pending.claim_again(writes, on, sequence)
        })
    }

    /// Enters operation `sequence` of `on`, unless something is in its way.
    #[inline(never)]
    pub(super) fn claim(
        &self,
        writes: bool,
        on: &Arc<Timeline>,
        sequence: u64,
        queue: &Queue,
    ) -> Option<Obstacle> {
        let mut state = self.0.lock();
        if let Some(why) = state.refuses(writes) {
            return Some(Obstacle::Refused(why));
        }
        state.pending.claim(writes, on, sequence, queue).map(Obstacle::Use)
    }

    /// Refuses every use from now on, and gives the earlier ones.
    pub fn bar(&self, why: &'static str) -> Pending {
        let mut state = self.0.lock();
        state.barred = Some(why);
        state.pending.clone()
    }

    pub fn unbar(&self) {
        self.0.lock().barred = None;
    }

    /// Gives the memory to the host: refuses conflicting uses from now on, and waits for the earlier ones.
    pub fn hold(&self, writes: bool) -> Result<Hold<'_>> {
        let mut state = self.0.lock();
        if let Some(why) = state.refuses(writes) {
            return Err(refusal(why));
        }
        let earlier = if writes { state.pending.clone() } else { state.pending.writes_only() };
        state.host_writer = writes;
        // Forgotten guards can only run the count up to where it sticks.
        state.host_readers = state.host_readers.saturating_add((!writes).into());
        drop(state);
        let hold = Hold { tracker: self, writes };
        earlier.synchronize().map(|()| hold)
    }
}

/// The host's turn at an allocation, until it is dropped.
pub(crate) struct Hold<'a> {
    tracker: &'a Tracker,
    writes: bool,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        if crate::process::is_live() {
            let mut state = self.tracker.0.lock();
            if self.writes {
                state.host_writer = false;
            } else if state.host_readers < u32::MAX {
                state.host_readers -= 1;
            }
        }
    }
}
