//! Running one body on every rank of a job.
//!
//! On the host backend the ranks are three threads. On a GPU they are two processes that share the
//! card, and pass for two machines that talk over loopback. That shows results, but not speed.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use polygpu::{Backend, Context, ErrorKind, HostOptions, Runtime, Stream};
use polygpu_collective::{Communicator, Id, Options};

use crate::harness::*;

const THREADS: usize = 3;

/// Keeps the vendors' libraries off every network but loopback, and lets RCCL start on any firmware.
pub const LOOPBACK: [(&str, &str); 7] = [
    ("HSA_NO_SCRATCH_RECLAIM", "1"),
    ("NCCL_NET", "Socket"),
    ("NCCL_SOCKET_IFNAME", "lo"),
    ("NCCL_IB_DISABLE", "1"),
    ("NCCL_P2P_DISABLE", "1"),
    ("NCCL_SHM_DISABLE", "1"),
    ("NCCL_RAS_ENABLE", "0"),
];

/// A rank that has yet to join.
pub struct Rank<'a> {
    pub index: usize,
    pub size: usize,
    pub context: Context,
    pub id: Id,
    meet: &'a dyn Fn() -> Outcome,
}

impl Rank<'_> {
    pub fn join(&self) -> Outcome<(Communicator, Stream)> {
        self.join_within(Duration::from_secs(sized(15, 80)))
    }

    pub fn join_within(&self, timeout: Duration) -> Outcome<(Communicator, Stream)> {
        let options = Options::new().timeout(timeout);
        self.meet()?;
        let joined = Communicator::join(&self.context, &self.id, self.index, self.size, &options)?;
        Ok((joined, self.context.stream()?))
    }

    /// Returns once the other ranks have called this too.
    pub fn meet(&self) -> Outcome {
        (self.meet)()
    }
}

/// Without the vendor's library the test is skipped.
pub fn new_id(fx: &Fixture) -> Outcome<Id> {
    match Id::new(fx.device().runtime()) {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(Stop::Skipped(error.summary())),
        outcome => Ok(outcome?),
    }
}

pub fn on_each_rank(fx: &Fixture, body: impl Fn(&Rank<'_>) -> Outcome + Sync) -> Outcome {
    require_overlap()?;
    if fx.backend == Backend::Host { in_threads(fx, body) } else { in_processes(fx, body) }
}

fn in_threads(fx: &Fixture, body: impl Fn(&Rank<'_>) -> Outcome + Sync) -> Outcome {
    let runtime = Runtime::host(&HostOptions::new().devices(THREADS))?;
    let (id, barrier) = (new_id(fx)?, Barrier::new(THREADS));
    let run = |index| {
        let (context, meet) = (runtime.device(index)?.primary_context()?, || Ok(barrier.wait()));
        body(&Rank { index, size: THREADS, context, id: id.clone(), meet: &|| meet().map(drop) })
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || run(index))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a rank panicked"))
    })
}

fn in_processes(fx: &Fixture, body: impl Fn(&Rank<'_>) -> Outcome) -> Outcome {
    let variables = ["first", "second"].map(|it| [&LOOPBACK[..], &[("NCCL_HOSTID", it)]].concat());
    fx.on_two_ranks_with([&variables[0], &variables[1]], |index, link| {
        let own = new_id(fx)?;
        let theirs = Id::from_bytes(&link.swap(own.to_bytes())?)?;
        let (id, context) = (if index == 0 { own } else { theirs }, fx.context.clone());
        body(&Rank { index, size: 2, context, id, meet: &|| link.meet() })
    })
}
