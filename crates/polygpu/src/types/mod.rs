//! The lowest layer: errors, plain values, and what every other layer needs of the process.

mod attempt;
mod code;
pub(crate) mod env;
mod error;
mod host_options;
mod jit;
pub(crate) mod process;
mod properties;
pub(crate) mod sync;

pub use attempt::Attempt;
pub use code::KernelInfo;
pub(crate) use code::{Compiled, LinkFormat};
pub use error::{Error, ErrorKind, Rejected, Result, StateReason};
pub use host_options::HostOptions;
pub use jit::JitOptions;
pub use properties::{Backend, Capabilities, Limits, PciAddress, Uuid, Version};
