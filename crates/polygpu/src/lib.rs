//! One safe API for NVIDIA and AMD GPUs.
#![allow(dead_code, missing_docs)]

mod backend;
mod env;
mod error;
mod runtime;
mod sync;

pub use error::{Error, ErrorKind, Result};
pub use runtime::{Backend, Capabilities, HostOptions, Limits, PciAddress, Uuid, Version};
