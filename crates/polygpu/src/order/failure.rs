//! Work that can fail while its context lives on, and all that is computed from it.
//!
//! A collective loses a rank, a wait for a signal is given up, checked mode finds a bug, or a peer
//! context dies. That happens long after the work that uses the result has been queued. So whatever
//! depends on such an operation carries a [`Taint`] from the start: the memory that it writes, the
//! memory that is computed from that, and the streams and events of all that work. A wait ends by
//! looking at its taints, and a taint goes once its operation is known to have succeeded.
//!
//! # Invariants
//!
//! 1. [`Cause::fail`] is called before the failed operation can finish. So one that has finished
//!    with no failure in sight has succeeded.
//! 2. A cause fails once, and all its operations that have not finished by then fail with it. So of
//!    those on one stream, the latest stands for all.

use std::sync::Arc;

use super::{Pending, Point, Progress};
use crate::sync::{Mutex, ThreadId, current_thread, lock};
use crate::{Error, Result, process};

/// What can go wrong, which decides who is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CauseKind {
    /// Another library's object fails, such as a communicator.
    Resource,
    /// Nothing can end a wait any more. If its stream has been dropped too, nobody needs telling.
    Signals,
    /// A stream's context dies. Only work that reaches into another context is tainted by this.
    Fault,
    /// Checked mode finds a bug, which spoils the stream for good. Tests that run at once may share
    /// a context, so a wait for the whole context tells only the thread that queued the work.
    Finding,
}

/// One way in which some operations can fail.
pub(crate) struct Cause {
    kind: CauseKind,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Until it fails, its latest operation on each stream.
    unfinished: Pending,
    error: Option<Error>,
    /// Once it has failed, its first failed operation on each stream.
    failed_from: Vec<Point>,
    /// The thread that queued its latest operation.
    thread: Option<ThreadId>,
    /// How many waits have given its error.
    reports: u64,
}

impl Cause {
    pub fn new(kind: CauseKind) -> Arc<Self> {
        Arc::new(Self { kind, state: Mutex::default() })
    }

    /// Counts `point` as one of its operations.
    pub(super) fn add(self: &Arc<Self>, point: Point) -> Taint {
        let mut state = lock(&self.state);
        if state.error.is_none() {
            state.unfinished.forget_finished();
            state.unfinished.add(point.stream.clone(), point.number);
            state.thread = Some(current_thread());
        } else if !state.failed_from.iter().any(|first| first.stream == point.stream) {
            state.failed_from.push(point.clone());
        }
        // A failed resource can be used again, and no earlier report tells of that use.
        let earlier_reports = if self.kind == CauseKind::Resource { state.reports } else { 0 };
        Taint { cause: self.clone(), point, earlier_reports }
    }

    /// Fails its operations that have not finished, and all later ones. The first error stays.
    pub fn fail(&self, error: Error) {
        if process::is_live() {
            let unfinished = lock(&self.state).unfinished.clone();
            unfinished.catch_up();
            self.fail_unseen(&error);
        }
    }

    /// Like [`fail`](Self::fail), without asking the driver what has finished.
    pub(super) fn fail_unseen(&self, error: &Error) {
        let mut state = lock(&self.state);
        if state.error.is_none() {
            state.error = Some(error.clone());
            let streams = std::mem::take(&mut state.unfinished).into_points().map(|it| it.stream);
            let first_unfinished =
                |stream: Progress| Point { number: stream.finished().saturating_add(1), stream };
            state.failed_from = streams.map(first_unfinished).collect();
        }
    }
}

impl Drop for Cause {
    fn drop(&mut self) {
        if self.kind == CauseKind::Finding
            && process::is_live()
            && let State { error: Some(error), reports: 0, .. } = &*lock(&self.state)
        {
            eprintln!("polygpu: nothing waited for a kernel that failed a check: {error}");
        }
    }
}

/// Another library's object whose uses can fail.
#[derive(Clone)]
pub(crate) struct Fallible {
    pub cause: Arc<Cause>,
    /// The taints of what its uses read. They are not in `cause`, since two may read each other's results.
    inputs: Arc<Mutex<Taints>>,
}

impl Fallible {
    pub(super) fn new() -> Self {
        Self { cause: Cause::new(CauseKind::Resource), inputs: Arc::default() }
    }

    pub(super) fn add_inputs(&self, inputs: &Taints) {
        lock(&self.inputs).merge(inputs);
    }

    /// The error of failed work whose result one of its uses reads. That does not count as a report.
    pub fn failed_input(&self) -> Option<Error> {
        lock(&self.inputs).0.iter().find_map(Taint::error)
    }
}

/// Marks what depends on an operation that may fail.
#[derive(Clone)]
pub(crate) struct Taint {
    cause: Arc<Cause>,
    point: Point,
    /// How many of its cause's reports came before the operation was queued.
    earlier_reports: u64,
}

/// What is known of a taint's operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Unfinished,
    Succeeded,
    Failed,
    /// It failed, and some wait has given the error of its cause.
    Reported,
}

impl Taint {
    pub(super) fn outcome(&self) -> Outcome {
        let Point { stream, number } = &self.point;
        let (has_finished, state) = (self.point.has_finished(), lock(&self.cause.state));
        let has_failed = state
            .failed_from
            .iter()
            .any(|first| first.stream == *stream && first.number <= *number);
        match (has_failed, state.reports > self.earlier_reports) {
            (true, true) => Outcome::Reported,
            (true, false) => Outcome::Failed,
            _ if has_finished || state.error.is_some() => Outcome::Succeeded,
            _ => Outcome::Unfinished,
        }
    }

    pub(super) fn kind(&self) -> CauseKind {
        self.cause.kind
    }

    /// Once a finding is known, the program may look at what the kernel has left.
    pub(super) fn stays_with_memory(&self) -> bool {
        match self.outcome() {
            Outcome::Unfinished | Outcome::Failed => true,
            Outcome::Reported => self.kind() != CauseKind::Finding,
            Outcome::Succeeded => false,
        }
    }

    /// Whether it makes every wait for `stream` fail, and not only the next.
    pub(super) fn spoils(&self, stream: &Progress) -> bool {
        self.kind() == CauseKind::Finding && self.point.stream == *stream
    }

    /// Whether this thread's wait for the whole context should give its error.
    pub(super) fn concerns_context(&self) -> bool {
        let state = lock(&self.cause.state);
        self.kind() != CauseKind::Finding
            || state.reports == 0 && state.thread == Some(current_thread())
    }

    fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cause, &other.cause) && self.point.stream == other.point.stream
    }

    /// Becomes `other`, which is like it, if that is the later.
    fn keep_later(&mut self, other: &Self) {
        if self.point.number < other.point.number {
            self.clone_from(other);
        }
    }

    /// The error of its operation, if that is known to have failed.
    fn error(&self) -> Option<Error> {
        let has_failed = matches!(self.outcome(), Outcome::Failed | Outcome::Reported);
        has_failed.then(|| lock(&self.cause.state).error.clone())?
    }

    /// Its [error](Self::error), which counts as reported from now on.
    fn report(&self) -> Option<Error> {
        // A context learns of its fault only from a call of the driver's.
        if self.outcome() == Outcome::Unfinished && self.kind() == CauseKind::Fault {
            self.point.is_over();
        }
        self.error().inspect(|_| lock(&self.cause.state).reports += 1)
    }
}

/// At most one taint for each cause and stream.
#[derive(Clone, Default)]
pub(crate) struct Taints(Vec<Taint>);

impl Taints {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, taint: Taint) {
        match self.0.iter_mut().find(|known| known.is_like(&taint)) {
            Some(known) => known.keep_later(&taint),
            None => self.0.push(taint),
        }
    }

    /// Adds `other`, and drops those whose operations have succeeded.
    pub(super) fn merge(&mut self, other: &Self) {
        // Both mostly have theirs in the same order, so each search starts after the last find.
        let (own, mut next) = (self.0.len(), 0);
        for taint in &other.0 {
            match (next..own).chain(0..next).find(|&index| self.0[index].is_like(taint)) {
                Some(index) => {
                    self.0[index].keep_later(taint);
                    next = index + 1;
                }
                None => self.0.push(taint.clone()),
            }
        }
        self.retain(|taint| taint.outcome() != Outcome::Succeeded);
    }

    pub(super) fn retain(&mut self, keep: impl FnMut(&Taint) -> bool) {
        self.0.retain(keep);
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.0.iter().all(|it| other.covers(it)) && other.0.iter().all(|it| self.covers(it))
    }

    /// Whether one of these stands for `taint`.
    pub(super) fn covers(&self, taint: &Taint) -> bool {
        self.0.iter().any(|it| it.is_like(taint) && it.point.number >= taint.point.number)
    }

    /// Fails if one of their operations has. The caller holds no lock.
    pub fn check(&self) -> Result<()> {
        // Each is asked, so that each counts as reported.
        let errors: Vec<_> = self.0.iter().filter_map(Taint::report).collect();
        errors.into_iter().next().map_or(Ok(()), Err)
    }
}
