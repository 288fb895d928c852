//! The lowest layer: errors, plain values, and what every other layer needs of the process.

mod attempt;
mod code;
pub(crate) mod env;
mod error;
mod float8;
mod host_options;
mod jit;
pub(crate) mod process;
mod properties;
pub(crate) mod sync;

pub use attempt::Attempt;
pub use code::KernelInfo;
pub(crate) use code::{Compiled, LinkFormat};
pub use error::{Error, ErrorKind, Rejected, Result, StateReason};
pub use float8::{F8E4M3, F8E5M2};
pub use host_options::HostOptions;
pub use jit::JitOptions;
pub use properties::{Backend, Capabilities, Limits, Uuid, Version};
