//! Buffers and views, and where their memory comes from.

mod allocation;
mod buffer;
mod cache;
mod divisible;
pub(crate) mod fresh;
mod guard;
mod host_buffer;
mod parts;
mod pinned_copy;
mod pointer;
mod temporary;
mod token;
mod view;

pub(crate) use allocation::{Access, Allocation, Borrowed, Hold, ResourceHold, byte_size};
pub use buffer::Buffer;
pub use guard::{HostRead, HostWrite};
pub use host_buffer::HostBuffer;
pub use pointer::DevicePtr;
pub(crate) use temporary::{InputFlag, Results, Temporary};
pub(crate) use token::{Token, WeakToken};
pub use view::{AsView, AsViewMut, View, ViewMut};
pub(crate) use view::{Region, owner_methods};
