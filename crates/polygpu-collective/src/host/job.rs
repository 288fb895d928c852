//! Where the ranks of one job meet.
//!
//! A rank *posts* its calls and then waits. The rank that posts the last part of an operation does
//! the work for all: an all-reduce is done by whichever rank comes last, while the others sleep.
//!
//! # Invariants
//!
//! 1. A posted call's memory is touched only under the lock, and only while the job has not failed.
//! 2. A rank stops waiting only under the lock, once its calls are done or the job has failed.
//!
//! So no memory is touched after its rank's stream has moved on.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use polygpu::{Error, Result};

use super::reduce::reduce;
use crate::invalid;
use crate::operation::{Call, Kind};
use crate::transport::{disagreement, gone, timed_out};

pub(super) struct Job {
    state: Mutex<State>,
    changed: Condvar,
    /// It is set under the lock.
    failure: OnceLock<Error>,
    /// A forked child must leave the lock alone, which another thread may have held.
    process: u32,
}

struct State {
    ranks: Vec<Rank>,
    /// The sends and the receives that have no partner yet, by sender and receiver.
    messages: HashMap<(usize, usize), [VecDeque<Call>; 2]>,
}

#[derive(Clone, Default)]
struct Rank {
    has_joined: bool,
    has_left: bool,
    /// Its collectives that wait for other ranks, oldest first.
    collectives: VecDeque<Call>,
    /// How many of its calls are posted and not done.
    unfinished: usize,
}

impl Job {
    pub fn new(size: usize) -> Self {
        Self {
            state: State { ranks: vec![Rank::default(); size], messages: HashMap::new() }.into(),
            changed: Condvar::new(),
            failure: OnceLock::new(),
            process: std::process::id(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    pub fn fail(&self, error: Error) {
        if self.process == std::process::id() {
            self.fail_locked(&self.state(), error);
        }
    }

    fn fail_locked(&self, _: &State, error: Error) {
        self.failure.get_or_init(|| error);
        self.changed.notify_all();
    }

    /// Waits while `is_waiting` and the job has not failed. It says whether the time ran out.
    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        timeout: Duration,
        is_waiting: impl Fn(&State) -> bool,
    ) -> (MutexGuard<'a, State>, bool) {
        let goes_on = |state: &mut State| self.failure().is_none() && is_waiting(state);
        let waited = self.changed.wait_timeout_while(state, timeout, goes_on);
        let (state, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
        (state, outcome.timed_out())
    }

    pub fn join(&self, ranks: Range<usize>, size: usize, timeout: Duration) -> Result<()> {
        let mut state = self.state();
        if size != state.ranks.len() {
            let others = state.ranks.len();
            return Err(invalid(format!("the id is of a job of {others} ranks, not of {size}")));
        }
        if let Some(rank) = ranks.clone().find(|&rank| state.ranks[rank].has_joined) {
            return Err(invalid(format!("rank {rank} has joined with this id already")));
        }
        state.ranks[ranks].iter_mut().for_each(|rank| rank.has_joined = true);
        self.changed.notify_all();
        let absent = |state: &State| state.ranks.iter().position(|rank| !rank.has_joined);
        let (state, _) = self.wait_while(state, timeout, |state| absent(state).is_some());
        let Some(rank) = absent(&state) else { return Ok(()) };
        self.fail_locked(&state, timed_out(format_args!("rank {rank} did not join"), timeout));
        Err(self.failure().expect("it has just been set").clone())
    }

    pub fn leave(&self, rank: usize) {
        if self.process == std::process::id() {
            self.state().ranks[rank].has_left = true;
            self.changed.notify_all();
        }
    }

    /// # Safety
    /// The call's memory is this operation's alone, until [`wait`](Self::wait) returns for `rank`.
    pub unsafe fn post(&self, rank: usize, call: Call) {
        let mut state = self.state();
        state.ranks[rank].unfinished += 1;
        if self.failure().is_some() {
            return;
        }
        // SAFETY: by the invariants, the memory of all posted calls is ours now.
        let is_done = unsafe {
            match call.kind {
                Kind::Send { peer } => state.post_message((rank, peer), 0, call),
                Kind::Receive { peer } => state.post_message((peer, rank), 1, call),
                _ => state.post_collective(rank, call),
            }
        };
        match is_done {
            Ok(true) => self.changed.notify_all(),
            Ok(false) => {}
            Err(error) => self.fail_locked(&state, error),
        }
    }

    /// Returns once the calls of `rank` are done, or else the job has failed.
    pub fn wait(&self, rank: usize, timeout: Duration) -> Result<()> {
        let left = |state: &State| state.awaited(rank).find(|&(it, _)| state.ranks[it].has_left);
        let (state, is_late) = self.wait_while(self.state(), timeout, |state| {
            state.ranks[rank].unfinished > 0 && left(state).is_none()
        });
        if state.ranks[rank].unfinished == 0 {
            return Ok(());
        } else if let Some((peer, call)) = left(&state) {
            self.fail_locked(&state, gone(peer, rank, call));
        } else if is_late {
            let (peer, call) = state.awaited(rank).next().expect("it has an unfinished call");
            let what = format!("rank {rank} waits in {call}, and rank {peer} did not come");
            self.fail_locked(&state, timed_out(what, timeout));
        }
        Err(self.failure().expect("nothing else ends the wait").clone())
    }
}

impl State {
    /// The ranks that `rank` waits for, each with a call that needs it.
    fn awaited(&self, rank: usize) -> impl Iterator<Item = (usize, Call)> {
        let own = &self.ranks[rank].collectives;
        let behind = (self.ranks.iter().enumerate())
            .filter_map(|(peer, other)| Some((peer, *own.get(other.collectives.len())?)));
        let partners = self.messages.iter().filter_map(move |(&(from, to), [sends, receives])| {
            let send = sends.front().filter(|_| from == rank).map(|&call| (to, call));
            send.or(receives.front().filter(|_| to == rank).map(|&call| (from, call)))
        });
        behind.chain(partners)
    }

    /// Adds a send as `side` 0 or a receive as 1, and says whether that completed a pair.
    ///
    /// # Safety
    /// The memory of all posted calls is the caller's.
    unsafe fn post_message(
        &mut self,
        pair: (usize, usize),
        side: usize,
        call: Call,
    ) -> Result<bool> {
        let sides = self.messages.entry(pair).or_default();
        sides[side].push_back(call);
        let [Some(&send), Some(&receive)] = sides.each_ref().map(VecDeque::front) else {
            return Ok(false);
        };
        if (send.element, send.count) != (receive.element, receive.count) {
            return Err(disagreement((pair.0, send), (pair.1, receive)));
        }
        sides.iter_mut().for_each(|side| _ = side.pop_front());
        // SAFETY: as the caller promises, and both have this length.
        unsafe { copy(send.input, receive.output, send.count * send.element.bytes()) };
        self.ranks[pair.0].unfinished -= 1;
        self.ranks[pair.1].unfinished -= 1;
        Ok(true)
    }

    /// Adds a rank's part in a collective, and says whether that was the last.
    ///
    /// # Safety
    /// The memory of all posted calls is the caller's.
    unsafe fn post_collective(&mut self, rank: usize, call: Call) -> Result<bool> {
        self.ranks[rank].collectives.push_back(call);
        let oldest = self.ranks.iter().map(|rank| rank.collectives.front().copied());
        let Some(calls) = oldest.collect::<Option<Vec<_>>>() else { return Ok(false) };
        let shape = |call: &Call| (call.kind, call.element, call.count);
        if let Some(odd) = calls.iter().position(|call| shape(call) != shape(&calls[0])) {
            return Err(disagreement((0, calls[0]), (odd, calls[odd])));
        }
        // SAFETY: as the caller promises, and all have the same shape.
        unsafe { run(&calls) };
        for rank in &mut self.ranks {
            rank.collectives.pop_front();
            rank.unfinished -= 1;
        }
        Ok(true)
    }
}

/// Does a collective, given each rank's call.
///
/// # Safety
/// The calls have the same shape, and their memory is the caller's.
unsafe fn run(calls: &[Call]) {
    let Call { kind, element, count, .. } = calls[0];
    let bytes = count * element.bytes();
    let share = |rank: usize| (rank * bytes) as u64;
    let inputs = |offset| Vec::from_iter(calls.iter().map(|call| call.input + offset));
    // SAFETY: as the caller promises. The shares are within the lengths that `Call` states.
    unsafe {
        for (rank, call) in calls.iter().enumerate() {
            match kind {
                Kind::AllReduce(reduction) if rank == 0 => {
                    reduce(element, reduction, &inputs(0), call.output, count);
                }
                Kind::AllReduce(_) => copy(calls[0].output, call.output, bytes),
                Kind::ReduceScatter(reduction) => {
                    reduce(element, reduction, &inputs(share(rank)), call.output, count);
                }
                Kind::AllGather => {
                    calls.iter().for_each(|to| copy(call.input, to.output + share(rank), bytes));
                }
                Kind::Broadcast { root } => copy(calls[root].input, call.output, bytes),
                Kind::Send { .. } | Kind::Receive { .. } => unreachable!("they are no collectives"),
            }
        }
    }
}

/// # Safety
/// Both ranges are the caller's. They may overlap.
unsafe fn copy(from: u64, to: u64, bytes: usize) {
    // SAFETY: as the caller promises.
    unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes) }
}
