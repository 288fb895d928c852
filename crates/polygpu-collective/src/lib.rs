//! Collectives on [polygpu]'s buffers and streams: NCCL on NVIDIA, RCCL on AMD, and threads of one
//! process on the host backend. The vendors' libraries are loaded at run time.
//!
//! A job has several *ranks*, numbered from 0, and each has a [`Communicator`]. In a *collective*,
//! every rank makes the same call, and each gets a result that depends on the others' buffers.
//!
//! ```
//! use polygpu::{HostOptions, Runtime};
//! use polygpu_collective::{Communicator, Options, Reduction};
//!
//! let runtime = Runtime::host(&HostOptions::new().devices(2))?; // or `Runtime::load(Backend::Cuda)`
//! let contexts: Vec<_> = runtime.devices().map(|it| it.primary_context()).collect::<Result<_, _>>()?;
//! let work = |communicator: Communicator| {
//!     let stream = communicator.context().stream()?;
//!     let mut values = stream.upload(&[communicator.rank() as f32, 10.0])?;
//!     communicator.all_reduce_in_place(&stream, &mut values, Reduction::Sum)?;
//!     stream.download(&values)
//! };
//! let ranks = Communicator::for_contexts(&contexts, &Options::new())?;
//! let threads: Vec<_> = ranks.into_iter().map(|it| std::thread::spawn(move || work(it))).collect();
//! for thread in threads {
//!     assert_eq!(thread.join().unwrap()?, [1.0, 20.0]);
//! }
//! # Ok::<(), polygpu::Error>(())
//! ```
//!
//! - **Operations are ordered like launches**, and work in captures. Those of one communicator run
//!   in the order of their calls, on whichever streams.
//! - **Nothing hangs for good.** If a rank dies or never comes, the others
//!   [fail](Communicator::check) within the [timeout](Options::timeout).
//! - **A failed operation has no result.** Downloading its output gives the error.
//! - **Anything may be dropped at any time.** Queued work and graphs keep their communicator.
//! - **The ranks must agree** on each operation, its type and its length. Those of one machine
//!   compare their calls, on a GPU only outside captures. The vendors' libraries trust their peers.
//!
//! # What it does about the libraries' faults
//!
//! | Release | Fault | What polygpu does |
//! |---|---|---|
//! | All | A captured operation registers its buffers by address, which goes wrong for mapped pages and after a sleep. | It adds `NCCL_GRAPH_REGISTER=0` to the process's environment, unless that is set. NCCL reads it once, so set it yourself if another library uses NCCL first. |
//! | Before 2.23 | Ranks of one process write into each other's buffers, and cannot reach mapped pages. | It enables peer access between their contexts. |
//! | Before 2.26 | A call's state stays in its thread's storage until the next call. | It makes a further call from that thread. |
//! | From 2.26 | It reads the padding of an earlier release's settings as a traffic class. | It sets those bytes to "no class". |
//! | Before 2.29.7 | An average over one rank leaves the last elements unwritten. | It asks for a sum. |
//! | RCCL 2.27 | Joining cannot be aborted. | It joins on a thread. After a timeout, that thread and the library's memory stay until the missing rank comes. |
//! | RCCL from 2.26 | On some firmware it refuses to start without `HSA_NO_SCRATCH_RECLAIM=1`. | The error says so. HIP reads the setting as it starts, so only the user can make it. |
//!
//! Communicators are in the library's non-blocking mode, which is what makes them safe to abort. With
//! `NCCL_COMM_BLOCKING=1`, the first operation of each kind has no timeout while it connects. In the
//! non-blocking mode NCCL starts a thread for each call, so capture a loop of many small operations in a
//! graph.

mod communicator;
mod element;
mod group;
#[cfg(feature = "host")]
mod host;
mod id;
mod operation;
mod transport;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod vendor;

pub use communicator::{Communicator, Options};
pub use element::{Element, Reduction};
pub use group::Group;
pub use id::Id;
pub use operation::Operation;
use polygpu::{Error, ErrorKind};

#[cold]
fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
