//! The line between policy and vendors.
//!
//! A backend translates: neutral type in, vendor call out, status to error. It validates nothing
//! that the API can, owns nothing beyond its context, and tracks no ordering.

mod checking;
mod compiling;
mod foreign;
mod graphs;
#[cfg(all(feature = "host", target_os = "linux"))]
mod host;
pub(crate) mod include;
mod launching;
mod lazy;
mod limits;
mod modules;
mod open;
pub(crate) mod prelude;
mod sharing;
mod traits;
mod types;

#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "rocm")]
mod rocm;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod vendor;

pub(crate) use checking::*;
pub use compiling::Dialect;
pub(crate) use compiling::*;
pub(crate) use foreign::*;
pub use graphs::NodeKind;
pub(crate) use graphs::*;
#[cfg(all(any(test, fuzzing), feature = "host", target_os = "linux"))]
pub(crate) use host::compile::rewrite_both_ways as rewrite_for_host;
pub(crate) use launching::*;
pub use launching::{CachePreference, Swizzle};
pub(crate) use lazy::*;
pub use limits::KernelLimit;
pub(crate) use limits::*;
pub(crate) use modules::*;
pub(crate) use open::{offline_compiler, open_host, open_vendor};
pub(crate) use sharing::*;
pub use sharing::{ExportedHandle, Location, Protection, Transport};
pub(crate) use traits::*;
pub(crate) use types::*;
pub use types::{MemoryKind, PointerInfo, Priority};
#[cfg(any(feature = "cuda", feature = "rocm"))]
pub(crate) use vendor::search::{Search, require_symbols};

pub(crate) use crate::types::{Compiled, KernelInfo, LinkFormat};
