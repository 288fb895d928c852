//! Which buffers that have left their captures hold what their graphs wrote.
//!
//! A buffer's memory can have been another's only before the buffer was allocated. So a replay
//! can overwrite the results of its own graph, which it then writes anew, and of the graphs of its
//! pool whose capture ended after its own began. It cannot touch those of earlier graphs.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use crate::Result;
use crate::backend::Address;
use crate::memory::{Access, Allocation, Hold, Results, Temporary};
use crate::order::Effect;
use crate::sync::lock;

/// Shared by the captures that share their temporaries.
#[derive(Clone, Default)]
pub(super) struct ResultTracker(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Counts the ends of captures.
    clock: u64,
    /// The end of each range that a buffer has had, by its start. No two touch.
    used: BTreeMap<Address, Address>,
    /// The results that are fresh, by the end of their capture, in rising order.
    fresh: Vec<(u64, Weak<Results>)>,
}

/// The buffers of one capture.
pub(super) struct GraphResults {
    tracker: ResultTracker,
    pub results: Arc<Results>,
    began: u64,
    ended: u64,
}

impl State {
    /// Says whether any of these bytes had been used before.
    fn mark_used(&mut self, start: Address, end: Address) -> bool {
        let (mut merged, mut was_used) = (start..end, false);
        while let Some((&from, &to)) = self.used.range(..=end).next_back()
            && to >= start
        {
            was_used |= from < end && start < to;
            merged = merged.start.min(from)..merged.end.max(to);
            self.used.remove(&from);
        }
        self.used.insert(merged.start, merged.end);
        was_used
    }
}

impl GraphResults {
    /// For a capture that is beginning.
    pub fn new(tracker: ResultTracker, results: Results) -> Self {
        let began = lock(&tracker.0).clock;
        Self { tracker, results: Arc::new(results), began, ended: u64::MAX }
    }

    /// Makes `bytes` of an arena's memory a buffer of this capture, which has had so many `launches`.
    pub fn adopt(&self, memory: Arc<Allocation>, bytes: usize, launches: usize) -> Arc<Allocation> {
        let end = memory.address + bytes as Address;
        let is_recycled = lock(&self.tracker.0).mark_used(memory.address, end);
        memory.into_temporary(self.results.clone(), is_recycled, launches)
    }

    /// Fails if one of `accesses` is to a buffer whose memory is another's during this `launch`.
    #[inline]
    pub fn expect_allocated<'a>(
        &self,
        accesses: impl Iterator<Item = Access<'a>>,
        launch: usize,
    ) -> Result<()> {
        let temporaries = accesses.filter_map(|access| access.allocation.temporary());
        temporaries.filter(|it| it.is_of(&self.results)).try_for_each(|it| it.expect_at(launch))
    }

    pub fn note_ended(&mut self) {
        let mut state = lock(&self.tracker.0);
        state.clock += 1;
        self.ended = state.clock;
    }

    pub fn note_replayed(&self) {
        let mut state = lock(&self.tracker.0);
        while let Some((_, results)) = state.fresh.pop_if(|(ended, _)| *ended > self.began) {
            // Another thread may be using this graph's, which are fresh before and after.
            if let Some(results) = results.upgrade().filter(|it| !Arc::ptr_eq(it, &self.results)) {
                results.set_fresh(false);
            }
        }
        self.results.set_fresh(true);
        // A dropped graph leaves its entry, so these are swept out whenever the list has to grow.
        if state.fresh.len() == state.fresh.capacity() {
            state.fresh.retain(|(_, results)| results.strong_count() > 0);
            let len = state.fresh.len();
            state.fresh.reserve(len);
        }
        state.fresh.push((self.ended, Arc::downgrade(&self.results)));
    }
}

impl Drop for GraphResults {
    fn drop(&mut self) {
        self.results.release_inputs();
    }
}

/// The recycled buffers that a launch writes. It keeps none of them alive.
#[derive(Clone)]
pub(super) struct RecycledOutputs(Vec<Weak<dyn Any + Send + Sync>>);

/// The buffer's hold, if it is recycled and the use writes it.
fn recycled_output(access: Access<'_>) -> Option<&Hold> {
    access.allocation.temporary().filter(|it| it.is_recycled() && access.effect != Effect::None)?;
    access.allocation.lender()
}

impl RecycledOutputs {
    pub fn of<'a>(accesses: impl Iterator<Item = Access<'a>>) -> Self {
        Self(accesses.filter_map(recycled_output).map(Arc::downgrade).collect())
    }

    /// Fails unless `accesses` write all of them that the program still has.
    #[inline]
    pub fn expect_among<'a>(
        &self,
        accesses: impl Iterator<Item = Access<'a>> + Clone,
    ) -> Result<()> {
        let is_written = |hold: Hold| {
            accesses.clone().filter_map(recycled_output).any(|it| Arc::ptr_eq(it, &hold))
        };
        match self.0.iter().filter_map(Weak::upgrade).all(is_written) {
            true => Ok(()),
            false => Err(Temporary::displaced()),
        }
    }
}
