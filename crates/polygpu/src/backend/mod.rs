//! The line between policy and vendors.
//!
//! A backend translates: neutral type in, vendor call out, status to error. It validates nothing
//! that the API can, owns nothing beyond its context, and tracks no ordering.

mod compiling;
mod graphs;
#[cfg(all(feature = "host", target_os = "linux"))]
mod host;
mod launching;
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

pub(crate) use compiling::*;
pub use graphs::NodeKind;
pub(crate) use graphs::*;
pub(crate) use launching::*;
pub use launching::{CachePreference, Swizzle};
pub use modules::KernelInfo;
pub(crate) use modules::*;
pub(crate) use open::{offline_compiler, open_host, open_vendor, read_host_image};
pub(crate) use sharing::*;
pub use sharing::{ExportedHandle, Location, Protection, Transport};
pub(crate) use traits::*;
pub(crate) use types::*;
pub use types::{MemoryKind, PointerInfo, Priority};
