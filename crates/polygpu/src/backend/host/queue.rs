//! A stream's queue, and the loop that drains it.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::HostContext;
use super::check::StreamFindings;
use super::fault::FirstFault;
use super::graphs::Branch;
use super::operation::Operation;
use super::workspace::Workspace;
use crate::sync::{lock, wait_while};

/// Submitting waits while this many operations are unfinished, so that memory stays flat.
const CAPACITY: u64 = 1024;

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    work_arrived: Condvar,
    progressed: Condvar,
    /// That of its context.
    pub fault: Arc<FirstFault>,
    pub is_checked: bool,
    pub findings: StreamFindings,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Operation>,
    submitted: u64,
    finished: u64,
    /// The least count that anybody waits for. This and `asleep` spare needless system calls.
    awaited: Option<u64>,
    asleep: bool,
    closed: bool,
    /// While this is set, operations go there and do not run.
    capture: Option<Branch>,
}

/// The point in a queue at which a number of operations have finished.
#[derive(Clone)]
pub(super) struct Position {
    queue: Arc<Queue>,
    count: u64,
}

impl Position {
    pub(super) fn is_reached(&self) -> bool {
        lock(&self.queue.state).finished >= self.count
    }

    pub(super) fn wait(&self) {
        drop(self.queue.wait_for(lock(&self.queue.state), self.count));
    }
}

impl Queue {
    pub(super) fn new(context: &HostContext, findings: StreamFindings) -> Self {
        let (fault, is_checked) = (context.fault.clone(), context.is_checked);
        Self { fault, is_checked, findings, ..Self::default() }
    }

    /// The position after all that has been submitted.
    pub(super) fn end(self: &Arc<Self>) -> Position {
        Position { queue: Arc::clone(self), count: lock(&self.state).submitted }
    }

    /// Queues `operation`, and returns the position after it.
    ///
    /// # Safety
    ///
    /// [`Operation::run`] is safe to call once the earlier operations have finished.
    pub(super) unsafe fn submit(self: &Arc<Self>, operation: Operation) -> Position {
        let mut state = lock(&self.state);
        if let Some(branch) = &mut state.capture {
            branch.add(operation);
            return Position { queue: Arc::clone(self), count: 0 };
        }
        while state.submitted - state.finished >= CAPACITY {
            let room = state.finished + 1;
            state = self.wait_for(state, room);
        }
        state.waiting.push_back(operation);
        state.submitted += 1;
        let (count, asleep) = (state.submitted, std::mem::take(&mut state.asleep));
        drop(state);
        if asleep {
            self.work_arrived.notify_one();
        }
        Position { queue: Arc::clone(self), count }
    }

    pub(super) fn with_capture<T>(&self, change: impl FnOnce(&mut Option<Branch>) -> T) -> T {
        change(&mut lock(&self.state).capture)
    }

    /// Does brief `work` on this thread if the queue is idle, and says whether it did.
    pub(super) fn run_if_idle(&self, work: impl FnOnce()) -> bool {
        let state = lock(&self.state);
        (state.finished == state.submitted).then(work).is_some()
    }

    fn wait_for<'a>(&self, state: MutexGuard<'a, State>, count: u64) -> MutexGuard<'a, State> {
        wait_while(&self.progressed, state, |state| {
            let pending = state.finished < count;
            if pending {
                state.awaited = Some(state.awaited.map_or(count, |other| other.min(count)));
            }
            pending
        })
    }

    /// Makes `serve` return once the queue is empty.
    pub(super) fn close(&self) {
        lock(&self.state).closed = true;
        self.work_arrived.notify_one();
    }

    /// The body of the stream's thread.
    pub(super) fn serve(&self, workspace: &mut Workspace) {
        let mut state = lock(&self.state);
        loop {
            state = wait_while(&self.work_arrived, state, |state| {
                state.asleep = state.waiting.is_empty() && !state.closed;
                state.asleep
            });
            let Some(operation) = state.waiting.pop_front() else { return };
            drop(state);
            // SAFETY: `submit` was promised this, and the earlier operations have finished.
            unsafe { operation.run(workspace, self) };
            drop(operation);
            state = lock(&self.state);
            state.finished += 1;
            if state.awaited.is_some_and(|count| count <= state.finished) {
                state.awaited = None;
                self.progressed.notify_all();
            }
        }
    }
}
