//! Work that is recorded once, and replayed for the cost of about one launch.
//!
//! [`Context::capture`](crate::Context::capture) records a [`Graph`]. An [`Executable`] made from
//! it replays on any stream of the context, in order with the other uses of its buffers.
//!
//! ```
//! use polygpu::{Context, InOut, Launch};
//!
//! let context = Context::gpu_or_host()?;
//! let stream = context.stream()?;
//! let module = context.compile("__global__ void add(int* sum, int n) { *sum += n; }")?;
//! let add = module.kernel::<(InOut<i32>, i32)>("add")?;
//! let (mut sum, one) = (stream.zeros::<i32>(1)?, Launch::new(1, 1));
//!
//! // SAFETY, here and below: the kernel touches one `int`.
//! let (graph, second) = context.capture(|capture| unsafe {
//!     capture.launch(&add, one, (&mut sum, 1))?;
//!     capture.launch_with_token(&add, one, (&mut sum, 10))
//! })?;
//! let mut executable = graph.instantiate()?;
//! unsafe {
//!     stream.replay(&executable)?;
//!     executable.update(&second, one, (&mut sum, 100))?;
//!     stream.replay(&executable)?;
//! }
//! assert_eq!(stream.download(&sum)?, [112]);
//! # Ok::<(), polygpu::Error>(())
//! ```

mod capture;
mod dependencies;
mod edges;
mod executable;
mod launches;
mod layout;
mod node;
mod options;
mod recorder;
mod recording;
mod results;
mod temporaries;
mod uses;

pub use capture::{Capture, LaunchToken};
pub use executable::Executable;
pub use node::{KernelNode, Node};
pub use options::{CaptureOptions, GraphPool};
pub use recording::Graph;

pub use crate::backend::NodeKind;
