//! What is still to happen to an allocation.

use std::sync::{Arc, Mutex, MutexGuard};

use smallvec::SmallVec;

use super::Timeline;
use crate::Result;
use crate::memory::Allocation;
use crate::sync::lock;

/// An operation's claim on an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub allocation: &'a Arc<Allocation>,
    pub writes: bool,
}

/// One operation of one stream.
pub(super) struct Point {
    pub timeline: Arc<Timeline>,
    pub sequence: u64,
}

#[derive(Clone)]
struct StreamUse {
    timeline: Arc<Timeline>,
    last_use: u64,
    /// 0 if this stream only reads.
    last_write: u64,
}

/// The uses of something that may not have finished, one entry a stream.
#[derive(Clone, Default)]
pub(crate) struct Pending(SmallVec<[StreamUse; 2]>);

impl Pending {
    /// All that has been submitted to `timelines` so far.
    pub(super) fn everything_on<'a>(timelines: impl Iterator<Item = &'a Arc<Timeline>>) -> Self {
        let uses = timelines.map(|timeline| {
            let latest = timeline.submitted();
            StreamUse { timeline: timeline.clone(), last_use: latest, last_write: latest }
        });
        Self(uses.filter(|entry| !entry.timeline.has_finished(entry.last_use)).collect())
    }

    /// Whether every use has finished. It asks the driver, but never blocks.
    pub fn poll(&self) -> Result<bool> {
        self.0.iter().try_fold(true, |done, entry| Ok(done && entry.timeline.poll(entry.last_use)?))
    }

    /// Blocks until every use has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.0.iter().try_for_each(|entry| entry.timeline.synchronize_through(entry.last_use))
    }

    #[inline]
    fn conflict(
        &self,
        on: &Arc<Timeline>,
        writes: bool,
        waited: impl Fn(&Timeline, u64) -> bool,
    ) -> Option<Point> {
        self.0.iter().filter(|entry| !Arc::ptr_eq(&entry.timeline, on)).find_map(|entry| {
            let sequence = if writes { entry.last_use } else { entry.last_write };
            let ordered =
                entry.timeline.has_finished(sequence) || waited(&entry.timeline, sequence);
            (!ordered).then(|| Point { timeline: entry.timeline.clone(), sequence })
        })
    }

    #[inline]
    fn enter(&mut self, on: &Arc<Timeline>, sequence: u64, writes: bool) {
        let is_own = |entry: &StreamUse| Arc::ptr_eq(&entry.timeline, on);
        let own = self.0.iter().position(is_own).unwrap_or_else(|| {
            self.0.retain(|entry| !writes && !entry.timeline.has_finished(entry.last_use));
            self.0.push(StreamUse { timeline: on.clone(), last_use: 0, last_write: 0 });
            self.0.len() - 1
        });
        self.0[own].last_use = sequence;
        if writes {
            self.0[own].last_write = sequence;
            // A write comes after every other use, so it stands for them all.
            if self.0.len() > 1 {
                self.0.retain(|entry| is_own(entry));
            }
        }
    }
}

/// The pending uses of one allocation.
#[derive(Default)]
pub(crate) struct Tracker(Mutex<Pending>);

impl Tracker {
    pub fn take(&mut self) -> Pending {
        std::mem::take(self.0.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner))
    }
}

/// Enters operation `sequence` of `on` in the tracker of every access, or in none: then the result
/// is a use that `on` must wait for first.
///
/// All trackers are locked together, so operations have one order, and waits cannot form a cycle.
#[inline]
pub(super) fn claim(
    accesses: &mut [Access<'_>],
    on: &Arc<Timeline>,
    sequence: u64,
    waited: impl Fn(&Timeline, u64) -> bool,
) -> Option<Point> {
    accesses.sort_unstable_by_key(|access| Arc::as_ptr(access.allocation));
    let mut held = SmallVec::<[(MutexGuard<'_, Pending>, bool); 32]>::new();
    for same in accesses.chunk_by(|a, b| Arc::ptr_eq(a.allocation, b.allocation)) {
        let writes = same.iter().any(|access| access.writes);
        let pending = lock(&same[0].allocation.tracker.0);
        if let Some(conflict) = pending.conflict(on, writes, &waited) {
            return Some(conflict);
        }
        held.push((pending, writes));
    }
    for (pending, writes) in &mut held {
        pending.enter(on, sequence, *writes);
    }
    None
}
