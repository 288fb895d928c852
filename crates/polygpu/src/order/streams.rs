//! The streams of a context, including dropped ones that are still working.
//!
//! No stream is asked anything under this set's lock, so one that is full holds up no other.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::failure::Outcome;
use super::{CauseKind, Deadline, Native, Pending, Point, Taints, Timeline};
use crate::backend::{Owner, Priority, StreamHandle};
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, lock};
use crate::{Result, process};

pub(crate) struct StreamSet {
    native: Arc<Native>,
    members: Mutex<Members>,
    /// Whether any stream has been dropped, so that a wait can skip the lock.
    has_dropped: AtomicBool,
    /// The spare streams are to be topped up when the device is next idle.
    wants_reserve: AtomicBool,
}

#[derive(Default)]
struct Members {
    all: BTreeMap<usize, Arc<Timeline>>,
    /// The ids of those on which nothing more is queued. Each is let go once it is idle.
    dropped: VecDeque<usize>,
    /// The failures on streams that have been let go, which nobody has been told of.
    unreported: Taints,
}

/// While it lives, the context does not count as idle: work may come that takes no stream's lock.
pub(crate) struct Busy(Arc<Native>);

impl Drop for Busy {
    fn drop(&mut self) {
        if process::is_live() {
            self.0.pause.remove_busy();
        }
    }
}

/// How many dropped streams a call looks at in passing.
const FEW: usize = 4;
/// A program that has this many streams may well come to need more than the driver has ready.
const MANY: usize = 8;

impl StreamSet {
    pub fn new(native: Arc<Native>) -> Arc<Self> {
        let (has_dropped, wants_reserve) = Default::default();
        Arc::new(Self { native, members: Mutex::default(), has_dropped, wants_reserve })
    }

    pub fn open(&self, priority: Priority) -> Result<Arc<Timeline>> {
        let timeline = self.insert((self.native.open_stream(priority)?, priority), None);
        if lock(&self.members).all.len() >= MANY && !self.wants_reserve.load(Relaxed) {
            // The program has its stream, and a later one reports what is wrong.
            let _ = self.reserve();
        }
        Ok(timeline)
    }

    /// Takes another library's stream in. Its `owner` is dropped in place of destroying it.
    pub fn borrow(&self, handle: StreamHandle, owner: Owner) -> Arc<Timeline> {
        self.insert((handle, Priority::Normal), Some(owner))
    }

    fn insert(&self, stream: (StreamHandle, Priority), owner: Option<Owner>) -> Arc<Timeline> {
        let timeline = Timeline::new(&self.native, stream, owner);
        lock(&self.members).all.insert(timeline.progress().id(), timeline.clone());
        self.close_a_few();
        timeline
    }

    /// Makes [spare streams](super::spare_streams) if there are few: now if the device is idle, and
    /// else after a wait that leaves it so.
    pub fn reserve(&self) -> Result<()> {
        self.native.check()?;
        if !self.native.is_short_of_streams() {
            return Ok(());
        }
        let in_use = lock(&self.members).all.len();
        let outcome = self.while_idle(|| self.native.reserve_streams(in_use));
        self.wants_reserve.store(outcome.is_none(), Relaxed);
        outcome.unwrap_or(Ok(()))
    }

    /// Does what has been put off until some work had finished. It may drop the owners of streams.
    #[inline]
    pub fn tidy(&self) {
        self.close_a_few();
        if self.wants_reserve.load(Relaxed) && self.wants_reserve.swap(false, Relaxed) {
            let _ = self.reserve();
        }
        if self.native.has_unwanted_streams() {
            self.while_idle(|| self.native.destroy_unwanted_streams());
        }
        if self.native.wants_idle_time() {
            self.while_idle(|| self.native.use_idle_time());
        }
    }

    fn timelines(&self) -> Vec<Arc<Timeline>> {
        lock(&self.members).all.values().cloned().collect()
    }

    /// Nothing more will be submitted to the stream with this id.
    pub fn note_dropped(&self, id: usize) {
        let mut members = lock(&self.members);
        members.dropped.push_front(id);
        self.has_dropped.store(true, Relaxed);
        drop(members);
        self.close_a_few();
    }

    /// [`close_dropped`](Self::close_dropped), at a cost that does not grow with their number.
    #[inline]
    fn close_a_few(&self) {
        if self.has_dropped.load(Relaxed) {
            self.close_dropped(FEW);
        }
    }

    /// Looks at up to `most` dropped streams in turn, and lets go of those that are idle.
    /// It may drop their owners, so the caller holds no lock.
    pub fn close_dropped(&self, most: usize) {
        let count = lock(&self.members).dropped.len().min(most);
        for _ in 0..count {
            let mut members = lock(&self.members);
            let next = members.dropped.pop_front();
            members.dropped.extend(next);
            let Some(timeline) = next.and_then(|id| members.all.get(&id)).cloned() else { return };
            drop(members);
            // The owner of a borrowed one may keep it busy for ever.
            let is_over = match timeline.is_borrowed() {
                true => latest(&timeline).is_over(),
                false => timeline.is_at_rest(),
            };
            if is_over {
                self.close(timeline);
            }
        }
    }

    fn close(&self, timeline: Arc<Timeline>) {
        let (id, mut taints, mut members) =
            (timeline.progress().id(), timeline.taints(), lock(&self.members));
        let Some(index) = members.dropped.iter().rposition(|&it| it == id) else { return };
        // Whoever else has a borrowed one may be under a lock, and must not come to drop its owner.
        if timeline.is_borrowed() && Arc::strong_count(&timeline) > 2 {
            return;
        }
        members.dropped.remove(index);
        members.all.remove(&id);
        self.has_dropped.store(!members.dropped.is_empty(), Relaxed);
        taints.retain(|taint| taint.kind() != CauseKind::Signals);
        members.unreported.merge(&taints);
        members.unreported.retain(|taint| taint.outcome() != Outcome::Reported);
    }

    /// All work submitted so far, on any stream.
    pub fn pending(&self) -> Pending {
        Pending::of_distinct(lock(&self.members).all.values().map(|it| latest(it)))
    }

    /// Ends a wait for all streams: fails if work on any of them has, which is then reported.
    pub fn report(&self) -> Result<()> {
        let members = lock(&self.members);
        let (mut closed, dropped) = (members.unreported.clone(), members.dropped.clone());
        drop(members);
        closed.retain(|taint| taint.outcome() != Outcome::Reported && taint.concerns_context());
        let report = |timeline: &Arc<Timeline>| {
            let mut taints = timeline.taints();
            let is_dropped = || dropped.contains(&timeline.progress().id());
            taints.retain(|it| {
                it.concerns_context() && !(it.kind() == CauseKind::Signals && is_dropped())
            });
            timeline.report(&taints)
        };
        self.timelines().iter().map(report).fold(closed.check(), Result::and)
    }

    pub fn has_faulted(&self) -> bool {
        self.native.has_faulted()
    }

    pub fn busy(&self) -> Busy {
        self.native.pause.add_busy();
        Busy(self.native.clone())
    }

    /// Whether no stream has anything to do.
    pub fn is_idle(&self) -> bool {
        let pause = &self.native.pause;
        // Asking a stream that is being captured spoils the capture. Such a stream is made while the
        // context is `Busy`, so the second look sees that for every one that is in the list.
        let timelines = pause.could_begin().then(|| self.timelines());
        timelines.is_some_and(|all| pause.could_begin() && all.iter().all(|it| it.is_at_rest()))
    }

    /// Runs `work` if every stream is idle, and keeps other threads' work off them until it returns.
    ///
    /// This is for the drivers' calls that wait for the whole device. Were a kernel queued between
    /// the check and such a call, the call would wait for it, and the kernel may wait for the caller.
    pub fn while_idle<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        // A busy context is the usual case, and must not have its launches held up by the check.
        let _paused = self.is_idle().then(|| self.native.pause.begin())??;
        let nothing_came = self.timelines().iter().all(|timeline| timeline.is_drained());
        nothing_came.then(work)
    }

    /// Waits for every stream, and lets go of it.
    pub fn close_all(&self) {
        for timeline in self.timelines() {
            // There is nobody to tell of a failure, and the stream has to go either way.
            if !timeline.is_borrowed() {
                let _ = timeline.synchronize(Deadline::Never);
            }
            let _ = latest(&timeline).wait_out(Deadline::Never);
        }
        self.native.stop_reusing_streams();
        let _members = std::mem::take(&mut *lock(&self.members));
    }
}

fn latest(timeline: &Timeline) -> Point {
    Point { stream: timeline.progress().clone(), number: timeline.submitted() }
}
