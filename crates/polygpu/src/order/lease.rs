//! Reserving memory for work that runs outside a stream's lock.
//!
//! A queued operation is ordered by its number. A copy that the CPU makes, another library's call,
//! a host guard and a sleep have none, so each holds a lease instead, and conflicting work gives way.
//!
//! How it gives way depends on who ends the lease. One that ends within the call that took it is
//! waited for. One that ends when the program says so makes conflicting work fail, since the thread
//! that would wait may be the very one that has to end it.
//!
//! No thread waits for a lease while it holds another, except within another library's call. Those
//! who wait are served [in turn](super::turns).

use smallvec::SmallVec;

use super::spans::SpanMap;
use super::turns::{Holding, Turn};
use super::{Deadline, Pending, Progress, Span, Tracker, Usage, Use};
use crate::sync::{ThreadId, current_thread};
use crate::{Error, ErrorKind, Result, StateReason, process};

/// What a lease is for.
#[derive(Clone, PartialEq)]
pub(crate) enum Purpose {
    /// A copy that the calling thread makes or oversees.
    Copy,
    /// Another library's calls on this stream. Work on the same stream is in order with them anyway.
    Foreign(Progress),
    /// A slice in the program's hands.
    Guard,
    /// The memory is not there.
    Sleep,
}

impl Purpose {
    /// Whether conflicting work fails, and does not wait.
    pub(super) fn refuses(&self) -> bool {
        matches!(self, Self::Guard | Self::Sleep)
    }

    pub(super) fn stream(&self) -> Option<&Progress> {
        if let Self::Foreign(stream) = self { Some(stream) } else { None }
    }
}

/// What a tracker needs to know to take a lease back.
pub(super) struct Granted {
    spans: SmallVec<[Span; 1]>,
    terms: Terms,
}

#[derive(Clone, PartialEq)]
struct Terms {
    writes: bool,
    purpose: Purpose,
    /// A thread is never held up by its own lease. `None` if it refuses, which it does to all.
    holder: Option<ThreadId>,
}

/// The leases on some bytes: each kind, and how many there are of it.
type Counts = SmallVec<[(Terms, usize); 1]>;

/// The leases that are out on one allocation, by their bytes, so that one on a part costs nothing
/// to the users of other parts.
#[derive(Default)]
pub(super) struct Leases(SpanMap<Counts>);

impl Leases {
    pub fn is_empty(&mut self) -> bool {
        self.0.only().is_some_and(|counts| counts.is_empty())
    }

    fn over(&self, span: Span) -> impl Iterator<Item = &Terms> {
        let counts = (!span.is_empty()).then(|| self.0.within(span)).into_iter().flatten();
        counts.flatten().map(|(terms, _)| terms)
    }

    pub fn add(&mut self, spans: &[Span], usage: Usage, purpose: &Purpose) -> Granted {
        let holder = (!purpose.refuses()).then(current_thread);
        let terms = Terms { writes: usage != Usage::Read, purpose: purpose.clone(), holder };
        let spans: SmallVec<_> = spans.iter().copied().filter(|span| !span.is_empty()).collect();
        for &span in &spans {
            for counts in self.0.within_mut(span) {
                match counts.iter_mut().find(|(known, _)| *known == terms) {
                    Some((_, count)) => *count += 1,
                    None => counts.push((terms.clone(), 1)),
                }
            }
        }
        Granted { spans, terms }
    }

    pub fn remove(&mut self, granted: &Granted) {
        for &span in &granted.spans {
            for counts in self.0.within_mut(span) {
                counts.retain(|(terms, count)| {
                    *count -= usize::from(*terms == granted.terms);
                    *count > 0
                });
            }
            self.0.coalesce(span, Counts::eq);
        }
    }

    /// Whether another library's call on `stream` has any of `span`.
    pub fn is_lent_to(&self, span: Span, stream: Option<&Progress>) -> bool {
        stream.is_some() && self.over(span).any(|terms| terms.purpose.stream() == stream)
    }

    /// Fails if this thread is in the middle of a copy that uses `span`, as a progress report is.
    pub fn expect_no_own_copy(&self, span: Span) -> Result<()> {
        let is_own = |terms: &Terms| {
            terms.purpose == Purpose::Copy && terms.holder == Some(current_thread())
        };
        if !self.over(span).any(is_own) {
            return Ok(());
        }
        let message = "the buffer cannot be used now: this thread is copying into it".to_owned();
        Err(Error::invalid_state(StateReason::HostIsWriting, message))
    }

    /// Whether this thread has to wait before such a use on `stream`. Fails if it is refused.
    pub fn must_wait(&self, span: Span, usage: Usage, stream: Option<&Progress>) -> Result<bool> {
        let mut must_wait = false;
        for terms in self.over(span).filter(|terms| terms.writes || usage != Usage::Read) {
            let (reason, why) = match &terms.purpose {
                Purpose::Guard if terms.writes => {
                    (StateReason::HostIsWriting, "the host is writing it")
                }
                Purpose::Guard => (StateReason::HostIsReading, "the host is reading it"),
                Purpose::Sleep => (StateReason::Asleep, "its pool is asleep"),
                Purpose::Foreign(theirs) if stream == Some(theirs) => continue,
                Purpose::Foreign(_) | Purpose::Copy => {
                    must_wait |= usage != Usage::Keep && terms.holder != Some(current_thread());
                    continue;
                }
            };
            let message = format!("the buffer cannot be used now: {why}");
            return Err(Error::invalid_state(reason, message));
        }
        Ok(must_wait)
    }
}

/// A lease, which is returned when dropped.
pub(crate) struct Lease<'a> {
    tracker: &'a Tracker,
    /// `None` once it is detached.
    granted: Option<Granted>,
    _holding: Option<Holding>,
}

impl<'a> Lease<'a> {
    fn new(tracker: &'a Tracker, granted: Granted) -> Self {
        let _holding = granted.terms.holder.map(|_| Holding::begin());
        Self { tracker, granted: Some(granted), _holding }
    }

    /// A lease for work that the device knows nothing of. The conflicting operations have finished.
    pub fn take(usage: Use<'a>, purpose: Purpose, deadline: Deadline) -> Result<Self> {
        // Waiting first, with no lease, holds nobody up who would end the wait.
        let is_free = |earlier: &Pending| earlier.points().is_empty();
        let (granted, earlier) =
            usage.grant(&purpose, (deadline, &mut Turn::of_lease()), is_free)?;
        if let Some(granted) = granted {
            return Ok(Self::new(usage.tracker, granted));
        }
        earlier.wait(deadline)?;
        // What has been queued since is waited for under the lease, so that the wait has an end.
        let (lease, earlier) = Self::grant(usage, &purpose, (deadline, &mut Turn::of_lease()))?;
        earlier.wait(deadline).map(|()| lease)
    }

    /// A lease whose holder goes on to put a stream behind the conflicting operations.
    pub fn take_for_stream(usage: Use<'a>, purpose: Purpose) -> Result<Self> {
        let granted = Self::grant(usage, &purpose, (Deadline::Never, &mut Turn::of_lease()));
        granted.map(|(lease, _)| lease)
    }

    /// [`take_for_stream`](Self::take_for_stream) for all of `uses`, or for none. It also gives
    /// the conflicting operations.
    pub fn take_all(
        uses: impl Iterator<Item = Use<'a>> + Clone,
        purpose: Purpose,
    ) -> Result<(Vec<Self>, Pending)> {
        let (mut leases, mut earlier, mut turn) =
            (Vec::new(), Pending::default(), Turn::of_lease());
        'attempt: loop {
            for usage in uses.clone() {
                match Self::grant(usage, &purpose, (Deadline::Now, &mut turn)) {
                    Ok((lease, conflicting)) => {
                        leases.push(lease);
                        earlier.merge(conflicting);
                    }
                    Err(error) if error.kind() == ErrorKind::TimedOut => {
                        leases.clear();
                        usage.wait_for_leases(purpose.stream(), &mut turn)?;
                        continue 'attempt;
                    }
                    Err(refusal) => return Err(refusal),
                }
            }
            return Ok((leases, earlier));
        }
    }

    /// Leases for a copy into all of `targets`, or none: one for each allocation, however many of
    /// its spans are named. Those are sorted and apart, and none is empty.
    pub fn take_scattered(targets: &[(&'a Tracker, Vec<Span>)]) -> Result<Vec<Self>> {
        let (mut leases, mut turn) = (Vec::new(), Turn::of_lease());
        while let Some(&(tracker, ref spans)) = targets.get(leases.len()) {
            match tracker.grant_scattered(spans, &turn)? {
                Ok(granted) => leases.push(Self::new(tracker, granted)),
                Err(span) => {
                    leases.clear();
                    Use::new(tracker, span, Usage::Write).wait_for_leases(None, &mut turn)?;
                }
            }
        }
        Ok(leases)
    }

    fn grant(
        usage: Use<'a>,
        purpose: &Purpose,
        waiting: (Deadline, &mut Turn<'a>),
    ) -> Result<(Self, Pending)> {
        let (granted, earlier) = usage.grant(purpose, waiting, |_| true)?;
        Ok((Self::new(usage.tracker, granted.expect("it was accepted")), earlier))
    }

    /// Keeps the lease out, with no borrow of its tracker.
    pub fn detach(mut self) -> DetachedLease {
        DetachedLease(self.granted.take().expect("it is detached only once"))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let Some(granted) = self.granted.as_ref().filter(|_| process::is_live()) {
            self.tracker.return_lease(granted);
        }
    }
}

/// A lease that stays out until it is handed back to its tracker.
pub(crate) struct DetachedLease(Granted);

impl DetachedLease {
    pub fn return_to(self, tracker: &Tracker) {
        tracker.return_lease(&self.0);
    }
}
