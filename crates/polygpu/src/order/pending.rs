//! Operations that may not have finished.
//!
//! These are plain data. They keep no stream alive, so dropping one runs nothing, and is safe under
//! any lock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::{Deadline, Timeline};
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{AcqRel, Acquire};
use crate::{Result, process};

/// Names a stream, and knows how far it has got. It outlives the stream.
#[derive(Clone)]
pub(crate) struct Progress(Arc<Shared>);

struct Shared {
    id: usize,
    /// The last operation known to have finished.
    finished: AtomicU64,
    timeline: Weak<Timeline>,
}

impl PartialEq for Progress {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Progress {
    pub fn new(timeline: Weak<Timeline>) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let id = MADE.fetch_add(1, Relaxed);
        Self(Arc::new(Shared { id, finished: AtomicU64::new(0), timeline }))
    }

    /// A number that no other has. They rise, so the order of streams is the same in each run.
    #[inline]
    pub fn id(&self) -> usize {
        self.0.id
    }

    /// Whether operation `number` is known to have finished, without asking the driver.
    #[inline]
    pub fn has_finished(&self, number: u64) -> bool {
        self.0.finished.load(Acquire) >= number
    }

    /// The last operation that is known to have finished.
    pub fn finished(&self) -> u64 {
        self.0.finished.load(Acquire)
    }

    pub fn note_finished(&self, number: u64) {
        self.0.finished.fetch_max(number, AcqRel);
    }

    /// `None` once the stream is gone, which it is only after all its work, and for [`HostWork`].
    pub fn timeline(&self) -> Option<Arc<Timeline>> {
        self.0.timeline.upgrade()
    }
}

/// Something that a thread does to memory, which finishes when this is dropped.
pub(crate) struct HostWork(Progress);

impl HostWork {
    pub fn begin() -> Self {
        Self(Progress::new(Weak::new()))
    }

    pub fn pending(&self) -> Pending {
        Pending::of_distinct([Point { stream: self.0.clone(), number: 1 }].into_iter())
    }
}

impl Drop for HostWork {
    fn drop(&mut self) {
        self.0.note_finished(1);
    }
}

/// One operation of one stream.
#[derive(Clone)]
pub(crate) struct Point {
    pub stream: Progress,
    pub number: u64,
}

impl Point {
    #[inline]
    pub fn has_finished(&self) -> bool {
        self.stream.has_finished(self.number)
    }

    /// Its stream, unless it is known to have finished.
    fn unfinished_on(&self) -> Option<Arc<Timeline>> {
        if self.has_finished() { None } else { self.stream.timeline() }
    }

    /// Whether it has finished, or never will run since its context has died.
    /// It asks the driver, but never blocks.
    pub fn is_over(&self) -> bool {
        match self.unfinished_on() {
            Some(timeline) => timeline.poll(self.number).unwrap_or_else(|_| timeline.has_stopped()),
            None => self.has_finished(),
        }
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        match self.unfinished_on() {
            Some(timeline) => timeline.wait_through(self.number, deadline),
            None => deadline.poll(|| process::check().map(|()| self.has_finished())),
        }
    }

    /// Blocks until it [is over](Self::is_over).
    pub fn wait_out(&self, deadline: Deadline) -> Result<()> {
        match self.wait(deadline) {
            Err(_) if self.stream.timeline().is_none_or(|timeline| timeline.has_faulted()) => {
                deadline.poll(|| process::check().map(|()| self.is_over()))
            }
            outcome => outcome,
        }
    }
}

/// Operations that may not have finished: at most one of each stream, which stands for the earlier.
#[derive(Clone, Default)]
pub(crate) struct Pending(SmallVec<[Point; 1]>);

impl Pending {
    pub const fn new() -> Self {
        Self(SmallVec::new_const())
    }

    /// No two of `points` are of one stream.
    pub fn of_distinct(points: impl Iterator<Item = Point>) -> Self {
        Self(points.filter(|point| !point.has_finished()).collect())
    }

    #[inline]
    pub fn add(&mut self, stream: Progress, number: u64) {
        if !stream.has_finished(number) {
            self.add_even_if_finished(stream, number);
        }
    }

    #[inline]
    pub fn add_even_if_finished(&mut self, stream: Progress, number: u64) {
        match self.0.iter_mut().find(|known| known.stream == stream) {
            Some(known) => known.number = known.number.max(number),
            None => self.0.push(Point { stream, number }),
        }
    }

    pub fn merge(&mut self, other: Pending) {
        other.0.into_iter().for_each(|point| self.add(point.stream, point.number));
    }

    #[inline]
    pub fn points(&self) -> &[Point] {
        &self.0
    }

    #[inline]
    pub fn into_points(self) -> impl Iterator<Item = Point> {
        self.0.into_iter()
    }

    pub fn forget_finished(&mut self) {
        self.0.retain(|point| !point.has_finished());
    }

    /// Whether all have finished, as far as is known, but for those of `stream`.
    #[inline]
    pub fn is_only_on(&self, stream: Option<&Progress>) -> bool {
        self.0.iter().all(|point| Some(&point.stream) == stream || point.has_finished())
    }

    /// Whether these have finished once `other` have.
    pub fn is_within(&self, other: &Pending) -> bool {
        let covers = |theirs: &Point, ours: &Point| {
            theirs.stream == ours.stream && theirs.number >= ours.number
        };
        self.0.iter().all(|ours| other.0.iter().any(|theirs| covers(theirs, ours)))
    }

    /// Whether all [are over](Point::is_over).
    pub fn is_over(&self) -> bool {
        // Each is asked, so that each has a fence for the next time.
        self.0.iter().filter(|point| !point.is_over()).count() == 0
    }

    /// Finds out how far their streams have got. A failure shows at the stream's own next call.
    pub fn catch_up(&self) {
        for point in &self.0 {
            if let Some(timeline) = point.unfinished_on()
                && timeline.catch_up(point.number).is_err()
            {
                timeline.has_stopped();
            }
        }
    }

    /// Blocks until all have finished.
    pub fn wait(&self, deadline: Deadline) -> Result<()> {
        self.0.iter().try_for_each(|point| point.wait(deadline))
    }

    /// Like [`wait`](Self::wait), for releasing memory: a dead context's work only has to stop.
    pub fn wait_out(&self, deadline: Deadline) -> Result<()> {
        self.0.iter().try_for_each(|point| point.wait_out(deadline))
    }
}
