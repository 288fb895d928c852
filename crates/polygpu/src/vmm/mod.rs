//! The primitives of virtual memory: addresses and physical memory, reserved and mapped apart.
//!
//! Most programs want the tools that are made of these, and need no `unsafe`:
//! [`GrowableBuffer`](crate::GrowableBuffer), [`SleepingPool`](crate::SleepingPool) and
//! [`SharedBuffer`](crate::share::SharedBuffer). All need
//! [`Capabilities::VIRTUAL_MEMORY`](crate::Capabilities::VIRTUAL_MEMORY).
//!
//! The primitives may be dropped in any order. A mapping keeps its reservation and its memory.
//!
//! ```
//! use polygpu::vmm::{Location, Protection};
//!
//! let context = polygpu::Context::gpu_or_host()?;
//! let page = context.granularity(Location::Device)?;
//! let (ring, memory) = (context.reserve(2 * page)?, context.alloc_physical(page, Location::Device, None)?);
//! // SAFETY: both addresses are used through one buffer, which orders their uses.
//! let _mappings = unsafe { [ring.map(0, &memory, Protection::ReadWrite)?, ring.map(page, &memory, Protection::ReadWrite)?] };
//! let (stream, mut bytes) = (context.stream()?, ring.buffer::<u8>(0, 2 * page)?);
//! stream.fill(&mut bytes.slice_mut(..1)?, 7)?;
//! assert_eq!(stream.download(&bytes.slice(page..=page)?)?, [7]);
//! # Ok::<(), polygpu::Error>(())
//! ```
//!
//! # On HIP
//!
//! Before 7.2.1, the addresses of a dropped reservation are kept for a later one, and take no memory.
//! 7.2 may refuse a mapping of another size than the earlier ones in its reservation, unless all of
//! those adjoin it and have the same access. Physical memory on the host is `Unsupported`, because HIP
//! takes it from the device.

pub(crate) mod growable;
mod mapper;
mod mapping;
mod physical;
pub(crate) mod pool;
mod reservation;
mod sleeper;

pub use mapping::{Mapping, MappingInfo};
pub use physical::PhysicalMemory;
pub use reservation::Reservation;

pub use crate::backend::{ExportedHandle, Location, Protection, Transport};
