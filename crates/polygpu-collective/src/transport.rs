//! What the host's threads and the vendors' libraries each implement.

use std::fmt::Display;
use std::time::Duration;

use polygpu::interop::FailureReporter;
use polygpu::{Context, Error, ErrorKind, Result, Runtime, StateReason};

use crate::group::Batch;
use crate::{Communicator, Id, invalid};

pub(crate) trait Transport: Sync {
    fn new_id(&self) -> Result<Id>;

    /// Gives a communicator for each of the request's contexts, once all ranks have come.
    fn join(&'static self, request: &Request<'_>) -> Result<Vec<Communicator>>;

    /// Queues the batches so that all their operations can make progress together. Their
    /// communicators are this transport's, and each is in one batch.
    fn enqueue(&self, batches: &[Batch<'_>]) -> Result<()>;
}

/// Some ranks that want to join. They are within `size`, which fits an `int`.
pub(crate) struct Request<'a> {
    pub id: &'a Id,
    /// The rank of the first context. The others follow.
    pub first_rank: usize,
    pub contexts: &'a [Context],
    pub size: usize,
    pub timeout: Duration,
}

/// A transport's part of one communicator.
pub(crate) trait Member: std::any::Any + Send + Sync {
    fn failure(&self) -> Option<&Error>;

    /// Ends its operations, with `error` as the reason unless there is one. It does not wait.
    fn fail(&self, error: Error);

    /// Notes that the rank queues nothing more.
    fn leave(&self) {}

    fn check(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |error| Err(error.clone()))
    }
}

pub(crate) fn of(runtime: &Runtime) -> Result<&'static dyn Transport> {
    match runtime.backend() {
        #[cfg(feature = "cuda")]
        polygpu::Backend::Cuda => Ok(crate::vendor::Library::nccl(runtime)?),
        #[cfg(feature = "rocm")]
        polygpu::Backend::Rocm => Ok(crate::vendor::Library::rccl(runtime)?),
        #[cfg(feature = "host")]
        polygpu::Backend::Host => Ok(&crate::host::Threads),
        other => {
            let message = format!("polygpu-collective was built without the {other} backend");
            Err(Error::new(ErrorKind::Unsupported, message)
                .with_advice(format!("enable its `{other}` feature")))
        }
    }
}

pub(crate) fn aborted(rank: usize, why: &str) -> Error {
    Error::invalid_state(StateReason::Other, format!("rank {rank} aborted the communicator{why}"))
}

/// Fails if `rank` would send the others a result of failed work, which they could not tell from a good one.
pub(crate) fn check_inputs(reporter: &FailureReporter, rank: usize) -> Result<()> {
    let blame = |error: Error| error.context(format!("rank {rank} was given a failed result"));
    reporter.check_inputs().map_err(blame)
}

/// Each of the two is a rank and its call.
pub(crate) fn disagreement<R: Display, S: Display, C: Display>(
    (one, its): (R, C),
    (other, theirs): (S, C),
) -> Error {
    invalid(format!("the ranks disagree: rank {one} called {its}, and rank {other} {theirs}"))
}

pub(crate) fn gone(peer: impl Display, rank: impl Display, call: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("rank {peer} has gone, while rank {rank} waits in {call}"))
}

/// `what` did not happen within `timeout`.
pub(crate) fn timed_out(what: impl Display, timeout: Duration) -> Error {
    Error::new(ErrorKind::TimedOut, format!("{what} within {timeout:?}")).with_advice(
        "a rank may have died, or made other calls; if it is only slow, raise `Options::timeout`",
    )
}
