//! Serving those who wait for a lease in turn.
//!
//! Readers whose leases overlap in time would keep a writer out for ever. So a call that has to wait
//! leaves its request in the tracker, and no younger call gets a lease that conflicts with that.
//!
//! Two kinds of call do not wait their turn. A queued operation holds nothing, so it keeps nobody
//! out. And a thread that holds a lease may be the very one that the older call is waiting for.
//! Calls therefore wait only for older ones and for leases, and never in a circle.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use super::{Span, Tracker, Usage, Use};
use crate::process;
use crate::sync::thread_local;

thread_local! {
    /// How many leases this thread holds that others wait for.
    static LEASES_HELD: Cell<usize> = const { Cell::new(0) };
}

/// Counts as a lease of this thread's while it lives.
pub(super) struct Holding(());

impl Holding {
    pub fn begin() -> Self {
        LEASES_HELD.with(|held| held.set(held.get() + 1));
        Self(())
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        if process::is_live() {
            LEASES_HELD.with(|held| held.set(held.get().saturating_sub(1)));
        }
    }
}

/// One call's place in the queues of the trackers that it has had to wait for.
pub(super) struct Turn<'a> {
    /// Lower is older. It is the highest there is until the call first waits.
    ticket: u64,
    gives_way: bool,
    trackers: SmallVec<[&'a Tracker; 1]>,
}

impl Turn<'_> {
    #[inline]
    pub fn of_operation() -> Self {
        Self { ticket: u64::MAX, gives_way: false, trackers: SmallVec::new() }
    }

    pub fn of_lease() -> Self {
        let gives_way = LEASES_HELD.with(Cell::get) == 0;
        Self { ticket: u64::MAX, gives_way, trackers: SmallVec::new() }
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        if process::is_live() {
            self.trackers.iter().for_each(|tracker| tracker.end_turn(self));
        }
    }
}

#[derive(PartialEq)]
struct Request {
    ticket: u64,
    span: Span,
    writes: bool,
}

/// The requests that wait for one tracker's leases.
#[derive(Default)]
pub(super) struct Waiters(Vec<Request>);

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add<'a>(&mut self, usage: Use<'a>, turn: &mut Turn<'a>) {
        static TICKETS: AtomicU64 = AtomicU64::new(0);
        if turn.ticket == u64::MAX {
            turn.ticket = TICKETS.fetch_add(1, Relaxed);
        }
        let request =
            Request { ticket: turn.ticket, span: usage.span, writes: usage.usage != Usage::Read };
        if !self.0.contains(&request) {
            self.0.push(request);
            turn.trackers.push(usage.tracker);
        }
    }

    pub fn remove(&mut self, turn: &Turn<'_>) {
        self.0.retain(|request| request.ticket != turn.ticket);
    }

    /// Whether one of these has to be served before `usage`.
    pub fn go_before(&self, usage: Use<'_>, turn: &Turn<'_>) -> bool {
        let conflicts = |it: &Request| {
            it.span.overlaps(usage.span) && (it.writes || usage.usage != Usage::Read)
        };
        turn.gives_way && self.0.iter().any(|it| it.ticket < turn.ticket && conflicts(it))
    }
}
