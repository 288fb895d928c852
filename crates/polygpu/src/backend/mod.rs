//! The line between policy and vendors.
//!
//! A backend translates: neutral type in, vendor call out, status to error. It validates nothing
//! that the API can, owns nothing beyond its context, and tracks no ordering.

mod checking;
mod foreign;
mod graphs;
#[cfg(all(feature = "host", target_os = "linux"))]
mod host;
mod launching;
mod limits;
mod modules;
mod open;
mod sharing;
mod traits;
mod types;
pub(crate) mod word;

#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "rocm")]
mod rocm;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod vendor;

pub(crate) use checking::*;
pub(crate) use foreign::*;
pub use graphs::NodeKind;
pub(crate) use graphs::*;
pub(crate) use launching::*;
pub use launching::{CachePreference, Swizzle};
pub use limits::KernelLimit;
pub(crate) use limits::*;
pub(crate) use modules::*;
pub(crate) use open::{open_host, open_vendor};
pub(crate) use sharing::*;
pub use sharing::{ExportedHandle, Location, Protection, Transport};
pub(crate) use traits::*;
pub(crate) use types::*;
pub use types::{MemoryKind, PointerInfo, Priority};
#[cfg(any(feature = "cuda", feature = "rocm"))]
pub(crate) use vendor::search::{Search, require_symbols};
