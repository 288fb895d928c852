//! Who may use an allocation next.

use super::lease::{Granted, Leases, Purpose};
use super::recurring::Link;
use super::{History, Patience, Pending, Point, Progress, Span};
use crate::sync::{Condvar, Mutex, MutexGuard, lock, wait_timeout};
use crate::{Error, Result};

/// What an operation does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Read,
    Write,
    /// It may read and write, but is ordered with no other operation. The memory only has to be
    /// there, and out of the host's hands, until it has finished.
    Keep,
}

/// An operation's use of some bytes of an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Use<'a> {
    pub tracker: &'a Tracker,
    pub span: Span,
    pub usage: Usage,
}

/// Why a use cannot be entered yet.
pub(super) enum Obstacle {
    /// Its stream must be put behind this first.
    Operation(Point),
    /// Another thread holds a lease, and will return it within its call.
    Lease,
    Refused(Error),
}

/// The latest uses of one allocation, and its leases. No driver call is made under its lock.
#[derive(Default)]
pub(crate) struct Tracker {
    state: Mutex<State>,
    lease_returned: Condvar,
}

#[derive(Default)]
struct State {
    history: History<Progress>,
    /// The uses that are [`Usage::Keep`].
    kept: Pending,
    leases: Leases,
    /// Spares the return of a lease a system call.
    is_awaited: bool,
    /// Later uses, which the rest does not have yet.
    link: Option<Box<Link>>,
}

impl State {
    /// Must follow every taking of the lock.
    #[inline(always)]
    fn settle(&mut self) {
        if self.link.is_some() {
            self.enter_link();
        }
    }

    #[inline(never)]
    fn enter_link(&mut self) {
        let Some(link) = self.link.take() else { return };
        link.end(|span, usage, stream, number| match usage {
            Usage::Keep => self.kept.add(stream.clone(), number),
            _ => self.history.enter(
                span,
                usage == Usage::Write,
                (stream, number),
                Progress::has_finished,
            ),
        });
    }
}

impl Tracker {
    #[inline(always)]
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.settle();
        state
    }

    /// Keeps `link` until its next use, unless a lease is out.
    pub(super) fn link(&self, link: Box<Link>) -> bool {
        let mut state = self.state();
        state.link = state.leases.is_empty().then_some(link);
        state.link.is_some()
    }

    pub(super) fn unlink(&self) {
        drop(self.state());
    }

    /// Has a new tracker start behind `earlier`, which may still be using its memory.
    #[inline]
    pub fn inherit(&mut self, earlier: Pending) {
        let state = self.state.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        state.history.inherit(earlier.into_points().map(|it| (it.stream, it.number)));
    }

    /// Every use that may not have finished, once no more can come.
    #[inline]
    pub fn take_pending(&mut self) -> Pending {
        let state = self.state.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        state.settle();
        let mut pending = std::mem::take(&mut state.kept);
        state.history.drain(|stream, number| pending.add(stream, number));
        pending
    }

    /// The ordered uses so far that may not have finished.
    pub fn pending(&self) -> Pending {
        let mut pending = Pending::default();
        for (stream, number) in self.state().history.conflicts(Span::WHOLE, true) {
            pending.add(stream.clone(), number);
        }
        pending
    }

    /// The uses so far that may not have finished, and may touch `span`.
    pub fn pending_within(&self, span: Span) -> Pending {
        let state = self.state();
        let mut pending = state.kept.clone();
        for (stream, number) in state.history.conflicts(span, true) {
            pending.add(stream.clone(), number);
        }
        pending
    }

    /// Counts operations as uses that keep the memory, although they never declared it.
    pub fn keep_until(&self, operations: Pending) {
        let mut state = self.state();
        state.kept.forget_finished();
        state.kept.merge(operations);
    }

    /// Grants one lease for a copy into all of `spans`, which are sorted and apart. Otherwise it
    /// gives the first span that another lease is in the way of.
    pub(super) fn grant_scattered(
        &self,
        spans: &[Span],
    ) -> Result<std::result::Result<Granted, Span>> {
        let mut state = self.state();
        for &span in spans {
            if state.leases.must_wait(span, Usage::Write, None)? {
                return Ok(Err(span));
            }
        }
        Ok(Ok(state.leases.add(spans, Usage::Write, &Purpose::Copy)))
    }

    pub(super) fn return_lease(&self, granted: &Granted) {
        let mut state = self.state();
        state.leases.remove(granted);
        if std::mem::take(&mut state.is_awaited) {
            self.lease_returned.notify_all();
        }
    }
}

impl<'a> Use<'a> {
    /// The usual case of [`enter`](Self::enter): the stream has used all of the allocation before,
    /// and nothing is in its way.
    #[inline(always)]
    pub(super) fn enter_again(self, stream: &Progress, number: u64) -> bool {
        self.span == Span::WHOLE && self.usage != Usage::Keep && {
            let mut state = self.tracker.state();
            state.leases.is_empty()
                && state.history.enter_again(self.usage == Usage::Write, stream, number)
        }
    }

    /// Enters it as operation `number` of `stream`, unless something is in its way.
    /// `is_behind` says whether the stream has waited for an operation of another.
    #[inline(never)]
    pub(super) fn enter(
        self,
        stream: &Progress,
        number: u64,
        is_behind: impl Fn(&Progress, u64) -> bool,
    ) -> Option<Obstacle> {
        let mut state = self.tracker.state();
        match state.leases.must_wait(self.span, self.usage, Some(stream)) {
            Ok(false) => {}
            Ok(true) => return Some(Obstacle::Lease),
            Err(refusal) => return Some(Obstacle::Refused(refusal)),
        }
        if self.usage == Usage::Keep {
            state.kept.forget_finished();
            state.kept.add(stream.clone(), number);
            return None;
        }
        let writes = self.usage == Usage::Write;
        let ahead = state.history.conflicts(self.span, writes).find(|&(other, theirs)| {
            other != stream && !other.has_finished(theirs) && !is_behind(other, theirs)
        });
        if let Some((stream, number)) = ahead {
            return Some(Obstacle::Operation(Point { stream: stream.clone(), number }));
        }
        state.history.enter(self.span, writes, (stream, number), Progress::has_finished);
        None
    }

    /// The tracker's state, at a moment when no lease is in the way.
    fn clear_of_leases(
        self,
        stream: Option<&Progress>,
        patience: Patience,
    ) -> Result<MutexGuard<'a, State>> {
        let mut state = self.tracker.state();
        while state.leases.must_wait(self.span, self.usage, stream)? {
            state.is_awaited = true;
            state = wait_timeout(&self.tracker.lease_returned, state, patience.left()?);
            state.settle();
        }
        Ok(state)
    }

    /// Waits for the leases that are in its way, if it is queued on `stream`.
    pub(super) fn wait_for_leases(self, stream: Option<&Progress>) -> Result<()> {
        self.clear_of_leases(stream, Patience::Endless).map(drop)
    }

    /// Gives the operations that a lease would have to follow, and grants it if they are `accepted`.
    pub(super) fn grant(
        self,
        purpose: &Purpose,
        patience: Patience,
        accepted: impl FnOnce(&Pending) -> bool,
    ) -> Result<(Option<Granted>, Pending)> {
        let mut state = self.clear_of_leases(purpose.stream(), patience)?;
        let mut earlier = Pending::default();
        for (stream, number) in state.history.conflicts(self.span, self.usage != Usage::Read) {
            earlier.add(stream.clone(), number);
        }
        if purpose.refuses() {
            state.leases.expect_no_own_copy(self.span)?;
            earlier.merge(state.kept.clone());
        }
        let granted =
            accepted(&earlier).then(|| state.leases.add(&[self.span], self.usage, purpose));
        Ok((granted, earlier))
    }
}
