//! The streams of a context, including dropped ones that are still working.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{Native, Patience, Pending, Timeline};
use crate::backend::{Owner, Priority, StreamHandle};
use crate::sync::{Mutex, lock};
use crate::{Result, process};

pub(crate) struct StreamSet {
    native: Arc<Native>,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    live: BTreeMap<usize, Arc<Timeline>>,
    /// Nothing more is queued on these. Each is let go once it is idle.
    abandoned: VecDeque<Arc<Timeline>>,
    /// How many [`Busy`] there are.
    busy: usize,
}

impl Members {
    fn timelines(&self) -> impl Iterator<Item = &Arc<Timeline>> {
        self.abandoned.iter().chain(self.live.values())
    }
}

/// While it lives, the context does not count as idle: work may come that takes no stream's lock.
pub(crate) struct Busy(Arc<StreamSet>);

impl Drop for Busy {
    fn drop(&mut self) {
        if process::is_live() {
            lock(&self.0.members).busy -= 1;
        }
    }
}

/// How many abandoned streams are looked at when one comes or goes.
const FEW: usize = 4;

impl StreamSet {
    pub fn new(native: Arc<Native>) -> Arc<Self> {
        Arc::new(Self { native, members: Mutex::default() })
    }

    pub fn open(&self, priority: Priority) -> Result<Arc<Timeline>> {
        let handle = self.native.call(|driver| driver.create_stream(priority))?;
        Ok(self.add(handle, None))
    }

    /// Takes a stream in. With an `owner`, that is dropped in place of destroying the stream.
    pub fn add(&self, handle: StreamHandle, owner: Option<Owner>) -> Arc<Timeline> {
        let timeline = Timeline::new(&self.native, handle, owner);
        lock(&self.members).live.insert(timeline.progress().id(), timeline.clone());
        self.close_abandoned(FEW);
        timeline
    }

    /// Nothing more will be submitted to `timeline`.
    pub fn abandon(&self, timeline: &Timeline) {
        let mut members = lock(&self.members);
        if let Some(timeline) = members.live.remove(&timeline.progress().id()) {
            members.abandoned.push_front(timeline);
        }
        drop(members);
        self.close_abandoned(FEW);
    }

    /// Looks at up to `most` abandoned streams in turn, and lets go of those that are idle.
    /// It may drop their owners.
    pub fn close_abandoned(&self, most: usize) {
        let mut members = lock(&self.members);
        let mut over = Vec::new();
        for _ in 0..members.abandoned.len().min(most) {
            let Some(timeline) = members.abandoned.pop_front() else { break };
            // The owner of a borrowed one may keep it busy for ever.
            let is_over = match timeline.is_borrowed() {
                true => timeline.poll(timeline.submitted()),
                false => is_quiet(&timeline),
            };
            match is_over.unwrap_or_else(|_| self.native.has_faulted()) {
                true => over.push(timeline),
                false => members.abandoned.push_back(timeline),
            }
        }
        drop(members);
    }

    /// All work submitted so far, on any stream.
    pub fn pending(&self) -> Pending {
        let mut pending = Pending::default();
        for timeline in lock(&self.members).timelines() {
            pending.add(timeline.progress().clone(), timeline.submitted());
        }
        pending
    }

    pub fn has_faulted(&self) -> bool {
        self.native.has_faulted()
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        lock(&self.members).busy += 1;
        Busy(self.clone())
    }

    /// Runs `work` if every stream is idle, and keeps them so until it returns.
    ///
    /// This is for the drivers' calls that wait for the whole device. Were a kernel queued between
    /// the check and such a call, the call would wait for it, and the kernel may wait for the caller.
    pub fn while_idle<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let members = lock(&self.members);
        let is_idle = |timeline: &Arc<Timeline>| {
            is_quiet(timeline).unwrap_or_else(|_| self.native.has_faulted())
        };
        // A busy context is the usual case, and must not have its launches held up by the check.
        if members.busy > 0 || !members.timelines().all(is_idle) {
            return None;
        }
        let frozen: Option<Vec<_>> = members.timelines().map(|it| it.try_freeze()).collect();
        let nothing_came = |timeline: &Arc<Timeline>| {
            timeline.progress().has_finished(timeline.submitted()) || timeline.has_faulted()
        };
        (frozen.is_some() && members.timelines().all(nothing_came)).then(work)
    }

    /// Waits for every stream, and lets go of it.
    pub fn close_all(&self) {
        let Members { live, abandoned, .. } = std::mem::take(&mut *lock(&self.members));
        for timeline in abandoned.into_iter().chain(live.into_values()) {
            // There is nobody to tell of a failure, and the stream has to go either way.
            let _ = match timeline.is_borrowed() {
                true => timeline.wait_through(timeline.submitted(), Patience::Endless),
                false => timeline.synchronize(Patience::Endless),
            };
        }
    }
}

/// Whether the stream is idle, asked so that another library's capture on it survives.
fn is_quiet(timeline: &Timeline) -> Result<bool> {
    Ok(!timeline.is_capturing()? && timeline.is_idle()?)
}
