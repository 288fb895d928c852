//! Buffers and views, and where their memory comes from.

mod allocation;
mod block;
mod buffer;
mod cache;
mod guard;
mod host_buffer;
mod pointer;
mod view;

pub(crate) use allocation::{Allocation, byte_size};
pub(crate) use block::{Pinned, advise_huge_pages};
pub use buffer::Buffer;
pub(crate) use cache::Cache;
pub use cache::MemoryCacheStats;
pub use guard::{HostRead, HostWrite};
pub use host_buffer::HostBuffer;
pub use pointer::DevicePtr;
pub use view::{AsView, AsViewMut, View, ViewMut};
pub(crate) use view::{Region, owner_methods};
