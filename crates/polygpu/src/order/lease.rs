//! Reserving memory for work that runs outside a stream's lock.
//!
//! A queued operation is ordered by its number. A copy that the CPU makes, another library's call,
//! a host guard and a sleep have none, so each holds a lease instead, and conflicting work gives way.
//!
//! How it gives way depends on who ends the lease. One that ends within the call that took it is
//! waited for. One that ends when the program says so makes conflicting work fail, since the thread
//! that would wait may be the very one that has to end it.
//!
//! No thread waits for a lease while it holds another, except within another library's call.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Patience, Pending, Progress, Span, Tracker, Usage, Use};
use crate::sync::{ThreadId, current_thread};
use crate::{Error, ErrorKind, Result, StateReason, process};

/// What a lease is for.
#[derive(Clone)]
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

/// Names a lease within its tracker.
#[derive(Clone, Copy)]
pub(super) struct Granted(u64);

struct Terms {
    /// Sorted, and apart.
    spans: SmallVec<[Span; 1]>,
    writes: bool,
    purpose: Purpose,
    /// It is never held up by its own lease, unless that refuses.
    holder: ThreadId,
}

impl Terms {
    fn overlaps(&self, span: Span) -> bool {
        let next = self.spans.get(self.spans.partition_point(|it| it.end <= span.start));
        next.is_some_and(|it| it.overlaps(span))
    }
}

/// The leases that are out on one allocation.
#[derive(Default)]
pub(super) struct Leases(BTreeMap<u64, Terms>);

impl Leases {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, spans: &[Span], usage: Usage, purpose: &Purpose) -> Granted {
        let key = self.0.last_key_value().map_or(0, |(last, _)| last + 1);
        let (writes, purpose) = (usage != Usage::Read, purpose.clone());
        self.0
            .insert(key, Terms { spans: spans.into(), writes, purpose, holder: current_thread() });
        Granted(key)
    }

    /// Fails if this thread is in the middle of a copy that uses `span`, as a progress report is.
    pub fn expect_no_own_copy(&self, span: Span) -> Result<()> {
        let is_own = |terms: &Terms| {
            matches!(terms.purpose, Purpose::Copy)
                && terms.overlaps(span)
                && terms.holder == current_thread()
        };
        if !self.0.values().any(is_own) {
            return Ok(());
        }
        let message = "the buffer cannot be used now: this thread is copying into it".to_owned();
        Err(Error::invalid_state(StateReason::HostIsWriting, message))
    }

    pub fn remove(&mut self, granted: &Granted) {
        self.0.remove(&granted.0);
    }

    /// Whether this thread has to wait before such a use on `stream`. Fails if it is refused.
    pub fn must_wait(&self, span: Span, usage: Usage, stream: Option<&Progress>) -> Result<bool> {
        let conflicts =
            |terms: &&Terms| terms.overlaps(span) && (terms.writes || usage != Usage::Read);
        let mut must_wait = false;
        for terms in self.0.values().filter(conflicts) {
            let (reason, why) = match &terms.purpose {
                Purpose::Guard if terms.writes => {
                    (StateReason::HostIsWriting, "the host is writing it")
                }
                Purpose::Guard => (StateReason::HostIsReading, "the host is reading it"),
                Purpose::Sleep => (StateReason::Asleep, "its pool is asleep"),
                Purpose::Foreign(theirs) if stream == Some(theirs) => continue,
                Purpose::Foreign(_) | Purpose::Copy => {
                    must_wait |= usage != Usage::Keep && terms.holder != current_thread();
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
    granted: Granted,
}

impl<'a> Lease<'a> {
    /// A lease for work that the device knows nothing of. The conflicting operations have finished.
    pub fn take(usage: Use<'a>, purpose: Purpose, patience: Patience) -> Result<Self> {
        // Waiting first, with no lease, holds nobody up who would end the wait.
        let (granted, earlier) = usage.grant(&purpose, patience, |it| it.points().is_empty())?;
        if let Some(granted) = granted {
            return Ok(Self { tracker: usage.tracker, granted });
        }
        earlier.wait(patience)?;
        // What has been queued since is waited for under the lease, so that the wait has an end.
        let (lease, earlier) = Self::grant(usage, &purpose, patience)?;
        earlier.wait(patience).map(|()| lease)
    }

    /// A lease whose holder goes on to put a stream behind the conflicting operations.
    pub fn take_for_stream(usage: Use<'a>, purpose: Purpose) -> Result<Self> {
        Self::grant(usage, &purpose, Patience::Endless).map(|(lease, _)| lease)
    }

    /// [`take_for_stream`](Self::take_for_stream) for all of `uses`, or for none. It also gives
    /// the conflicting operations.
    pub fn take_all(
        uses: impl Iterator<Item = Use<'a>> + Clone,
        purpose: Purpose,
    ) -> Result<(Vec<Self>, Pending)> {
        let (mut leases, mut earlier) = (Vec::new(), Pending::default());
        'attempt: loop {
            for usage in uses.clone() {
                match Self::grant(usage, &purpose, Patience::None) {
                    Ok((lease, conflicting)) => {
                        leases.push(lease);
                        earlier.merge(conflicting);
                    }
                    Err(error) if error.kind() == ErrorKind::TimedOut => {
                        leases.clear();
                        usage.wait_for_leases(purpose.stream())?;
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
        let mut leases = Vec::new();
        while let Some(&(tracker, ref spans)) = targets.get(leases.len()) {
            match tracker.grant_scattered(spans)? {
                Ok(granted) => leases.push(Self { tracker, granted }),
                Err(span) => {
                    leases.clear();
                    Use { tracker, span, usage: Usage::Write }.wait_for_leases(None)?;
                }
            }
        }
        Ok(leases)
    }

    fn grant(usage: Use<'a>, purpose: &Purpose, patience: Patience) -> Result<(Self, Pending)> {
        let (granted, earlier) = usage.grant(purpose, patience, |_| true)?;
        Ok((Self { tracker: usage.tracker, granted: granted.expect("it was accepted") }, earlier))
    }

    /// Keeps the lease out, with no borrow of its tracker.
    pub fn detach(self) -> DetachedLease {
        DetachedLease(std::mem::ManuallyDrop::new(self).granted)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if process::is_live() {
            self.tracker.return_lease(&self.granted);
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
