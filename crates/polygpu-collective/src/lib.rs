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
