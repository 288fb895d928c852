//! Who may use an allocation next, and whether its contents can be trusted.

use super::failure::Taint;
use super::lease::{Granted, Leases, Purpose};
use super::recurring::Link;
use super::spans::SpanMap;
use super::turns::{Turn, Waiters};
use super::{ContextId, Deadline, Fallible, History, Pending, Point, Progress, Span, Taints};
use crate::sync::{Condvar, Mutex, MutexGuard, lock, wait_timeout};
use crate::{Error, Result};

/// How an operation is ordered with the other uses of some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Read,
    Write,
    /// It may read and write, but is ordered with no other operation. The memory only has to be
    /// there, and out of the host's hands, until it has finished.
    Keep,
}

/// What an operation does to the contents, which decides whether they keep their taints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// It writes all of them and reads none, as a fill or a copy of a whole buffer does.
    Replaces,
    /// It writes some, and reads none.
    Patches,
    /// It may read them, and what it leaves may depend on them, as with a kernel.
    Updates,
}

/// An operation's use of some bytes of an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Use<'a> {
    pub tracker: &'a Tracker,
    pub span: Span,
    pub usage: Usage,
    pub effect: Effect,
}

/// Why a use cannot be entered yet.
pub(super) enum Obstacle {
    /// Its stream must be put behind these first.
    Operations(Pending),
    /// Another thread holds a lease, and will return it within its call.
    Lease,
    Refused(Error),
}

/// The latest uses of one allocation, and its leases. No driver call is made under its lock.
pub(crate) struct Tracker {
    context: ContextId,
    /// Without any, as for a library's handle, one use passes no taint on to the next.
    has_contents: bool,
    state: Mutex<State>,
    lease_returned: Condvar,
}

struct State {
    history: History<Progress>,
    /// The uses that are [`Usage::Keep`].
    kept: Pending,
    /// `None` while it would be empty, which is all that a launch has to check.
    unusual: Option<Box<Unusual>>,
    /// Later uses, which the rest does not have yet.
    link: Option<Box<Link>>,
}

#[derive(Default)]
struct Unusual {
    leases: Leases,
    waiters: Waiters,
    taints: SpanMap<Taints>,
    /// Set if every use can fail.
    fallible: Option<Fallible>,
}

impl Unusual {
    fn has_taints(&mut self) -> bool {
        self.fallible.is_some() || self.taints.only().is_none_or(|taints| !taints.is_empty())
    }
}

impl State {
    /// A constant is copied whole, where a new value would be put together piece by piece.
    #[allow(clippy::declare_interior_mutable_const, reason = "each use is to be a new one")]
    const UNUSED: Self =
        Self { history: History::new(), kept: Pending::new(), unusual: None, link: None };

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

    fn unusual(&mut self) -> &mut Unusual {
        self.unusual.get_or_insert_default()
    }

    fn forget_if_usual(&mut self) {
        self.unusual
            .take_if(|it| it.leases.is_empty() && it.waiters.is_empty() && !it.has_taints());
    }

    fn must_wait(&self, usage: Use<'_>, stream: Option<&Progress>) -> Result<bool> {
        let leases = self.unusual.as_ref().map(|it| &it.leases);
        leases.map_or(Ok(false), |leases| leases.must_wait(usage.span, usage.usage, stream))
    }

    /// Whether an older request for the same bytes goes first. Work for another library's call that
    /// is under way never waits its turn, since the older request may be waiting for that call.
    fn is_overtaking(&self, usage: Use<'_>, stream: Option<&Progress>, turn: &Turn<'_>) -> bool {
        self.unusual.as_ref().is_some_and(|it| {
            it.waiters.go_before(usage, turn) && !it.leases.is_lent_to(usage.span, stream)
        })
    }

    /// The unfinished operations that conflict with `usage`, if they `matter`.
    fn conflicts(&mut self, usage: Use<'_>, matter: impl Fn(&Progress, u64) -> bool) -> Pending {
        let mut earlier = Pending::default();
        self.history.visit_conflicts(usage.span, usage.usage != Usage::Read, |stream, number| {
            if !stream.has_finished(number) && matter(stream, number) {
                earlier.add_even_if_finished(stream.clone(), number);
            }
        });
        earlier
    }

    /// Drops the taints of `span` that no longer matter, and changes the rest.
    fn change_taints(&mut self, span: Span, mut change: impl FnMut(&mut Taints)) {
        if !span.is_empty() {
            let map = &mut self.unusual().taints;
            for taints in map.within_mut(span) {
                taints.retain(Taint::stays_with_memory);
                change(taints);
            }
            map.coalesce(span, |one, other| one.is_same_as(other));
            self.forget_if_usual();
        }
    }
}

impl Tracker {
    #[inline(always)]
    pub fn new(context: ContextId) -> Self {
        Self {
            context,
            has_contents: true,
            state: Mutex::new(State::UNUSED),
            lease_returned: Condvar::new(),
        }
    }

    /// Says whether a new tracker is that of memory.
    pub fn set_has_contents(&mut self, has_contents: bool) {
        self.has_contents = has_contents;
    }

    #[inline(always)]
    pub(super) fn belongs_to(&self, context: ContextId) -> bool {
        self.context == context
    }

    #[inline(always)]
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.settle();
        state
    }

    /// Keeps `link` until its next use, unless that would need more than an entry.
    pub(super) fn link(&self, link: Box<Link>) -> bool {
        let mut state = self.state();
        state.link = state.unusual.is_none().then_some(link);
        state.link.is_some()
    }

    pub(super) fn unlink(&self) {
        drop(self.state());
    }

    #[inline(always)]
    fn state_mut(&mut self) -> &mut State {
        self.state.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Has a new tracker start behind `earlier`, which may still be using its memory.
    #[inline]
    pub fn inherit(&mut self, earlier: Pending) {
        self.state_mut().history.inherit(earlier.into_points().map(|it| (it.stream, it.number)));
    }

    /// Every use that may not have finished, once no more can come.
    #[inline]
    pub fn take_pending(&mut self) -> Pending {
        let state = self.state_mut();
        state.settle();
        let mut pending = std::mem::take(&mut state.kept);
        state.history.drain(|stream, number| pending.add(stream, number));
        pending
    }

    /// The ordered uses so far that may not have finished.
    pub fn pending(&self) -> Pending {
        self.state().conflicts(Use::new(self, Span::WHOLE, Usage::Write), |_, _| true)
    }

    /// The uses so far that may not have finished, and may touch `span`.
    pub fn pending_within(&self, span: Span) -> Pending {
        let mut state = self.state();
        let mut pending = state.conflicts(Use::new(self, span, Usage::Write), |_, _| true);
        pending.merge(state.kept.clone());
        pending
    }

    /// Counts operations as uses that keep the memory, although they never declared it.
    pub fn keep_until(&self, operations: Pending) {
        let mut state = self.state();
        state.kept.forget_finished();
        state.kept.merge(operations);
    }

    /// Counts operations as reads of all of it, although they never declared it. Nothing has written it.
    pub fn add_readers(&self, operations: Pending) {
        let mut state = self.state();
        for Point { stream, number } in operations.into_points() {
            let is_later = |(queue, known): (&Progress, u64)| *queue == stream && known > number;
            if !state.history.conflicts(Span::WHOLE, true).any(is_later) {
                state.history.enter(Span::WHOLE, false, (&stream, number), Progress::has_finished);
            }
        }
    }

    /// For bytes that go to a new buffer, which is not to answer for an earlier one's failed work.
    pub fn forget_taints(&self, span: Span) {
        Use { tracker: self, span, usage: Usage::Write, effect: Effect::Replaces }
            .take_inputs(&mut Taints::default());
    }

    /// What makes its uses fail, from the next one on.
    pub fn fallible(&self) -> Fallible {
        self.state().unusual().fallible.get_or_insert_with(Fallible::new).clone()
    }

    /// Grants one lease for a copy into all of `spans`, which are sorted and apart. Otherwise it
    /// gives the first span that another lease or request is in the way of.
    pub(super) fn grant_scattered(
        &self,
        spans: &[Span],
        turn: &Turn<'_>,
    ) -> Result<std::result::Result<Granted, Span>> {
        let mut state = self.state();
        for &span in spans {
            let usage = Use::new(self, span, Usage::Write);
            if state.must_wait(usage, None)? || state.is_overtaking(usage, None, turn) {
                return Ok(Err(span));
            }
        }
        Ok(Ok(state.unusual().leases.add(spans, Usage::Write, &Purpose::Copy)))
    }

    pub(super) fn return_lease(&self, granted: &Granted) {
        self.make_way(|unusual| unusual.leases.remove(granted));
    }

    pub(super) fn end_turn(&self, turn: &Turn<'_>) {
        self.make_way(|unusual| unusual.waiters.remove(turn));
    }

    fn make_way(&self, remove: impl FnOnce(&mut Unusual)) {
        let mut state = self.state();
        remove(state.unusual());
        if !state.unusual().waiters.is_empty() {
            self.lease_returned.notify_all();
        }
        state.forget_if_usual();
    }
}

/// Order.
impl<'a> Use<'a> {
    #[inline(always)]
    pub fn new(tracker: &'a Tracker, span: Span, usage: Usage) -> Self {
        let effect = if usage == Usage::Read { Effect::None } else { Effect::Updates };
        Self { tracker, span, usage, effect }
    }

    /// The usual case of [`enter`](Self::enter): the allocation is new or the stream has used all of
    /// it before, and nothing is in its way.
    #[inline(always)]
    pub(super) fn enter_again(self, context: ContextId, stream: &Progress, number: u64) -> bool {
        self.span == Span::WHOLE
            && self.usage != Usage::Keep
            && self.tracker.belongs_to(context)
            && {
                let mut state = self.tracker.state();
                state.unusual.is_none()
                    && state.history.enter_again(self.usage == Usage::Write, stream, number)
            }
    }

    /// Enters it as operation `number` of `stream`, and says whether the tracker has any taints.
    /// `is_behind` says whether the stream has waited for an operation of another.
    #[inline(never)]
    pub(super) fn enter(
        self,
        stream: &Progress,
        number: u64,
        is_behind: impl Fn(&Progress, u64) -> bool,
    ) -> std::result::Result<bool, Obstacle> {
        let mut state = self.tracker.state();
        if state.must_wait(self, Some(stream)).map_err(Obstacle::Refused)? {
            return Err(Obstacle::Lease);
        }
        if self.usage == Usage::Keep {
            state.kept.forget_finished();
            state.kept.add(stream.clone(), number);
        } else {
            let ahead =
                state.conflicts(self, |other, theirs| other != stream && !is_behind(other, theirs));
            if !ahead.points().is_empty() {
                return Err(Obstacle::Operations(ahead));
            }
            let writes = self.usage == Usage::Write;
            state.history.enter(self.span, writes, (stream, number), Progress::has_finished);
        }
        Ok(state.unusual.as_mut().is_some_and(|it| it.has_taints()))
    }

    /// The tracker's state, at a moment when no lease and no older request is in the way.
    fn clear_of_leases(
        self,
        stream: Option<&Progress>,
        deadline: Deadline,
        turn: &mut Turn<'a>,
    ) -> Result<MutexGuard<'a, State>> {
        let mut state = self.tracker.state();
        while state.must_wait(self, stream)? || state.is_overtaking(self, stream, turn) {
            let left = deadline.left()?;
            state.unusual().waiters.add(self, turn);
            state = wait_timeout(&self.tracker.lease_returned, state, left);
            state.settle();
        }
        Ok(state)
    }

    /// Waits for the leases that are in its way, if it is queued on `stream`. No new one gets in its
    /// way while `turn` lives.
    pub(super) fn wait_for_leases(
        self,
        stream: Option<&Progress>,
        turn: &mut Turn<'a>,
    ) -> Result<()> {
        self.clear_of_leases(stream, Deadline::Never, turn).map(drop)
    }

    /// Gives the operations that a lease would have to follow, and grants it if they are `accepted`.
    pub(super) fn grant(
        self,
        purpose: &Purpose,
        (deadline, turn): (Deadline, &mut Turn<'a>),
        accepted: impl FnOnce(&Pending) -> bool,
    ) -> Result<(Option<Granted>, Pending)> {
        let mut state = self.clear_of_leases(purpose.stream(), deadline, turn)?;
        let mut earlier = state.conflicts(self, |_, _| true);
        if purpose.refuses() {
            state.unusual.iter().try_for_each(|it| it.leases.expect_no_own_copy(self.span))?;
            earlier.merge(state.kept.clone());
        }
        let grant = || state.unusual().leases.add(&[self.span], self.usage, purpose);
        Ok((accepted(&earlier).then(grant), earlier))
    }
}

/// Taints.
impl Use<'_> {
    /// Adds the taints of what it reads to `inputs`, and clears those of what it replaces. It gives
    /// the way in which the use itself can fail.
    pub(super) fn take_inputs(self, inputs: &mut Taints) -> Option<Fallible> {
        let mut state = self.tracker.state();
        let fallible = state.unusual.as_ref()?.fallible.clone();
        state.change_taints(self.span, |taints| {
            if self.effect == Effect::Replaces {
                *taints = Taints::default();
            }
            if self.effect != Effect::Patches {
                inputs.merge(taints);
            }
        });
        fallible
    }

    pub(super) fn add_taints(self, more: &Taints) {
        if self.tracker.has_contents && !more.is_empty() {
            self.tracker.state().change_taints(self.span, |taints| taints.merge(more));
        }
    }

    /// For the host's own use of the memory, once the work that wrote it has finished. It fails if
    /// the host would see a result of failed work.
    pub fn expect_untainted(self) -> Result<()> {
        let mut taints = Taints::default();
        self.take_inputs(&mut taints);
        taints.check()
    }
}
