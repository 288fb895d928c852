//! Ranks that are threads of one process. An operation runs on its stream's thread, and holds that
//! until the other ranks have come.

mod job;
mod reduce;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};
use std::time::Duration;

use polygpu::interop::{self, FailureReporter, Resource};
use polygpu::{Error, ErrorKind, Result};

use self::job::Job;
use crate::group::Batch;
use crate::id::HOST_PREFIX;
use crate::transport::{Member, Request, Transport, check_inputs};
use crate::{Communicator, Id};

pub(crate) struct Threads;

/// A rank's place in its job. Its communicator and its queued operations share it, so the rank has
/// left once it is dropped.
struct Seat {
    job: Arc<Job>,
    rank: usize,
    timeout: Duration,
    reporter: FailureReporter,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.job.leave(self.rank);
    }
}

impl Member for Arc<Seat> {
    fn failure(&self) -> Option<&Error> {
        self.job.failure()
    }

    fn fail(&self, error: Error) {
        self.job.fail(error);
    }
}

/// How this process's ids start.
fn id_prefix() -> Vec<u8> {
    [HOST_PREFIX, &std::process::id().to_le_bytes()].concat()
}

/// The job that `id` names, which is new for the first rank to ask.
fn job(id: &Id, size: usize) -> Arc<Job> {
    static JOBS: LazyLock<Mutex<HashMap<Id, Weak<Job>>>> = LazyLock::new(Mutex::default);
    let mut jobs = JOBS.lock().unwrap_or_else(PoisonError::into_inner);
    jobs.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
        let job = Arc::new(Job::new(size));
        jobs.retain(|_, job| job.strong_count() > 0);
        jobs.insert(id.clone(), Arc::downgrade(&job));
        job
    })
}

impl Transport for Threads {
    fn new_id(&self) -> Result<Id> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let mut bytes = [id_prefix(), MADE.fetch_add(1, Relaxed).to_le_bytes().into()].concat();
        bytes.resize(size_of::<Id>(), 0);
        Id::from_bytes(&bytes)
    }

    fn join(&'static self, request: &Request<'_>) -> Result<Vec<Communicator>> {
        let Request { id, first_rank, contexts, size, timeout } = *request;
        let turns = contexts.iter().map(|context| Resource::new(context, || ()));
        let turns = turns.collect::<Result<Vec<_>>>()?;
        if !id.0.starts_with(&id_prefix()) {
            let message = "the id is another process's, and host ranks are threads of one process";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let job = job(id, size);
        job.join(first_rank..first_rank + contexts.len(), size, timeout)?;
        let communicators = (first_rank..).zip(turns).map(|(rank, turn)| {
            let reporter = turn.failure_reporter();
            let member = Box::new(Arc::new(Seat { job: job.clone(), rank, timeout, reporter }));
            Communicator { rank, size, turn, transport: self, member }
        });
        Ok(communicators.collect())
    }

    fn enqueue(&self, batches: &[Batch<'_>]) -> Result<()> {
        for (index, batch) in batches.iter().enumerate() {
            enqueue(batch).inspect_err(|error| {
                // What is queued would wait for the rest.
                let queued = batches[..index].iter().flat_map(|batch| &batch.communicators);
                queued.for_each(|communicator| communicator.member.fail(error.clone()));
            })?;
        }
        Ok(())
    }
}

fn enqueue(batch: &Batch<'_>) -> Result<()> {
    let seat = |communicator: &Communicator| communicator.member::<Arc<Seat>>().clone();
    let calls: Vec<_> = batch.calls.iter().map(|&(of, call)| (seat(of), call)).collect();
    interop::enqueue_on_cpu(batch.stream, &batch.uses, move || {
        for (seat, call) in &calls {
            if let Err(error) = check_inputs(&seat.reporter, seat.rank) {
                seat.job.fail(error);
            }
            // SAFETY: the call is checked, its memory is declared, and the wait below follows.
            unsafe { seat.job.post(seat.rank, *call) };
        }
        for (seat, _) in &calls {
            if let Err(error) = seat.job.wait(seat.rank, seat.timeout) {
                log::warn!("an operation of rank {} has failed: {}", seat.rank, error.summary());
                seat.reporter.fail(error);
            }
        }
    })
}
