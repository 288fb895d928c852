//! The lowest layer: plain values, and locks.

mod float8;
mod host_options;
mod jit;
mod properties;
mod rejected;
pub(crate) mod sync;

pub use float8::{F8E4M3, F8E5M2};
pub use host_options::HostOptions;
pub use jit::JitOptions;
pub use properties::{Capabilities, Limits, Uuid};
pub use rejected::Rejected;
