//! An operation that is queued again and again with the same uses, as the replay of a graph is.
//!
//! Entering it in the trackers of thousands of buffers takes longer than the driver's call. So after
//! one run, each tracker keeps a *link* that stands for the latest run, whichever that is by then.
//! The next run only raises the number that all the links share.
//!
//! # Invariants
//!
//! 1. Whoever locks a tracker first turns its link into ordinary entries, for the latest run, and
//!    reports the tracker as *touched*. So while a link is there, nothing has used or leased the
//!    memory since that run, and the stream is behind all that the next run conflicts with.
//! 2. The number is raised under the queue's lock, and only while no touched tracker is left to enter.
//! 3. A link is made under the queue's lock, after the run has been entered. Nothing that conflicts
//!    can have been entered since, for that would have had to wait for a fence behind the run.
//!
//! The lock of a series of runs is taken after a tracker's, and no other after it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Progress, Span, Timeline, Usage, Use};
use crate::Result;
use crate::backend::{DriverContext, StreamHandle};
use crate::sync::{Mutex, lock};

/// So few uses are entered in less time than links take.
const FEWEST_LINKED: usize = 16;
/// The most runs that go without links, after those were of no use.
const LONGEST_PAUSE: u32 = 64;

/// The uses of one run. Those of one tracker have one name, and follow each other.
pub(crate) trait UseSet {
    /// About how many there are.
    fn len(&self) -> usize;
    fn all(&self) -> impl Iterator<Item = (usize, Use<'_>)> + Clone;
    fn of(&self, name: usize) -> impl Iterator<Item = Use<'_>> + Clone;
}

/// What is remembered from one run to the next.
#[derive(Default)]
pub(crate) struct Recurring(Mutex<State>);

#[derive(Default)]
struct State {
    /// A run takes it out, and puts it back if it has succeeded.
    series: Option<Arc<Series>>,
    /// How many runs are still to go without links, and how many will after the next disappointment.
    pause_left: u32,
    next_pause: u32,
}

/// Consecutive runs on one stream.
struct Series {
    stream: Progress,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    number: u64,
    /// The names of the trackers that have no link.
    touched: Vec<usize>,
}

/// A tracker's uses by the latest run of a series.
pub(super) struct Link {
    series: Arc<Series>,
    name: usize,
    uses: SmallVec<[(Span, Usage); 1]>,
}

impl Link {
    /// Ends it, and gives each use to `enter`, with the stream and the number of the latest run.
    pub fn end(self, mut enter: impl FnMut(Span, Usage, &Progress, u64)) {
        let mut latest = lock(&self.series.latest);
        latest.touched.push(self.name);
        let number = latest.number;
        drop(latest);
        for (span, usage) in self.uses {
            enter(span, usage, &self.series.stream, number);
        }
    }
}

impl Recurring {
    /// Call it when the uses of a tracker change, while `uses` still has any of them.
    pub fn forget(&self, uses: &impl UseSet, name: usize) {
        if let Some(usage) = uses.of(name).next() {
            usage.tracker.unlink();
        }
        let series = lock(&self.0).series.clone();
        if let Some(series) = series {
            let mut latest = lock(&series.latest);
            latest.touched.push(name);
            // Many changes may come before the next run.
            if latest.touched.len() > 2 * uses.len() {
                drop(latest);
                lock(&self.0).series = None;
            }
        }
    }

    /// [`Timeline::submit`], in time that grows only with the uses that other work has touched.
    #[inline]
    pub fn submit(
        &self,
        timeline: &Timeline,
        uses: &impl UseSet,
        enqueue: impl Fn(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<u64> {
        if uses.len() >= FEWEST_LINKED
            && let Some(number) = self.submit_linked(timeline, uses, &enqueue)?
        {
            return Ok(number);
        }
        timeline.submit(uses.all().map(|(_, usage)| usage), enqueue)
    }

    /// `None` if it has queued nothing.
    fn submit_linked(
        &self,
        timeline: &Timeline,
        uses: &impl UseSet,
        enqueue: &dyn Fn(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<Option<u64>> {
        let Some((series, mut names)) = self.resume(timeline.progress(), uses) else {
            return Ok(None);
        };
        names.sort_unstable();
        names.dedup();
        let (mut is_queued, mut pause_left) = (false, 0);
        let touched = names.iter().flat_map(|&name| uses.of(name));
        let number = timeline.submit_numbered(touched, |driver, stream, number, is_tainted| {
            // Taints have to reach all that it writes.
            if is_tainted {
                pause_left = LONGEST_PAUSE;
                return Ok(());
            }
            let mut latest = lock(&series.latest);
            if !latest.touched.is_empty() {
                return Ok(());
            }
            (latest.number, is_queued) = (number, true);
            drop(latest);
            names.iter().for_each(|&name| link(&series, name, uses.of(name)));
            enqueue(driver, stream)
        })?;
        let mut state = lock(&self.0);
        state.pause_left = state.pause_left.max(pause_left);
        if is_queued {
            state.series = Some(series);
        }
        Ok(is_queued.then_some(number))
    }

    /// The series for a run on `stream`, and the trackers to enter it in. `None` during a pause.
    fn resume(&self, stream: &Progress, uses: &impl UseSet) -> Option<(Arc<Series>, Vec<usize>)> {
        let mut state = lock(&self.0);
        if let Some(series) = state.series.take() {
            let touched = std::mem::take(&mut lock(&series.latest).touched);
            if series.stream == *stream && touched.len() <= uses.len() / 4 {
                state.next_pause = 0;
                return Some((series, touched));
            }
            // As when two graphs take turns on the same weights. Links then only cost time.
            state.pause_left = state.next_pause;
            state.next_pause = (2 * state.next_pause + 1).min(LONGEST_PAUSE);
        }
        if state.pause_left > 0 {
            state.pause_left -= 1;
            return None;
        }
        drop(state);
        let series = Arc::new(Series { stream: stream.clone(), latest: Mutex::default() });
        Some((series, uses.all().map(|(name, _)| name).collect()))
    }
}

fn link<'a>(series: &Arc<Series>, name: usize, uses: impl Iterator<Item = Use<'a>> + Clone) {
    let Some(Use { tracker, .. }) = uses.clone().next() else { return };
    let uses = uses.map(|it| (it.span, it.usage)).collect();
    if !tracker.link(Box::new(Link { series: series.clone(), name, uses })) {
        lock(&series.latest).touched.push(name);
    }
}
