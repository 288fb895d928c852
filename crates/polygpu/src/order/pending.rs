//! The uses of something that may not have finished.

use std::sync::Arc;

use smallvec::SmallVec;

use super::timeline::{Queue, Timeline};
use crate::Result;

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

impl StreamUse {
    #[inline]
    fn enter(&mut self, sequence: u64, writes: bool) {
        self.last_use = sequence;
        if writes {
            self.last_write = sequence;
        }
    }
}

/// The uses of something that may not have finished, one entry a stream.
#[derive(Clone, Default)]
pub(crate) struct Pending(SmallVec<[StreamUse; 2]>);

impl Pending {
    /// All that has been submitted to `timelines` so far.
    pub(super) fn everything_on<'a>(timelines: impl Iterator<Item = &'a Arc<Timeline>>) -> Self {
        let uses = timelines.filter_map(|timeline| {
            let latest =
                Some(timeline.submitted()).filter(|&latest| !timeline.has_finished(latest))?;
            Some(StreamUse { timeline: timeline.clone(), last_use: latest, last_write: latest })
        });
        Self(uses.collect())
    }

    /// Whether every use has finished. It asks the driver, but never blocks.
    pub fn poll(&self) -> Result<bool> {
        self.0.iter().try_fold(true, |done, entry| Ok(done && entry.timeline.poll(entry.last_use)?))
    }

    /// Blocks until every use has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.0.iter().try_for_each(|entry| entry.timeline.synchronize_through(entry.last_use))
    }

    /// Like `synchronize`, for giving memory back: the work of a dead context counts as over.
    pub fn wait_out(&self) -> Result<()> {
        self.0.iter().try_for_each(|entry| {
            entry
                .timeline
                .synchronize_through(entry.last_use)
                .or_else(|error| if entry.timeline.has_faulted() { Ok(()) } else { Err(error) })
        })
    }

    /// Whether `stream` could write without waiting for another, as far as is known.
    #[inline]
    pub fn is_only_on(&self, stream: &Arc<Timeline>) -> bool {
        self.0.iter().all(|entry| {
            Arc::ptr_eq(&entry.timeline, stream) || entry.timeline.has_finished(entry.last_use)
        })
    }

    pub(super) fn writes_only(&self) -> Self {
        Self(
            self.0
                .iter()
                .map(|entry| StreamUse { last_use: entry.last_write, ..entry.clone() })
                .collect(),
        )
    }

    /// Enters operation `sequence` of `on`, if that stream has already waited for all it must.
    ///
    /// A write removes every other entry, so a stream that has one is behind the last write.
    #[inline(always)]
    pub(super) fn claim_again(&mut self, writes: bool, on: &Arc<Timeline>, sequence: u64) -> bool {
        let uses = &mut self.0[..];
        if writes && uses.len() > 1 {
            return false;
        }
        let own = uses.iter_mut().rfind(|entry| Arc::ptr_eq(&entry.timeline, on));
        own.map(|own| own.enter(sequence, writes)).is_some()
    }

    /// Enters operation `sequence` of `on`, or else gives a use that `on` must wait for first.
    pub(super) fn claim(
        &mut self,
        writes: bool,
        on: &Arc<Timeline>,
        sequence: u64,
        queue: &Queue,
    ) -> Option<Point> {
        if self.claim_again(writes, on, sequence) {
            return None;
        }
        for entry in self.0.iter().filter(|entry| !Arc::ptr_eq(&entry.timeline, on)) {
            let conflicting = if writes { entry.last_use } else { entry.last_write };
            if !entry.timeline.has_finished(conflicting)
                && !queue.has_waited(&entry.timeline, conflicting)
            {
                return Some(Point { timeline: entry.timeline.clone(), sequence: conflicting });
            }
        }
        // A write comes after every other use, so it stands for them all.
        self.0.retain(|entry| !writes && !entry.timeline.has_finished(entry.last_use));
        let last_write = if writes { sequence } else { 0 };
        self.0.push(StreamUse { timeline: on.clone(), last_use: sequence, last_write });
        None
    }
}
