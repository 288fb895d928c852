//! Buffers, views, and copies between them and the host.

mod allocation;
mod buffer;
mod fill;
mod transfer;
mod view;

pub(crate) use allocation::Allocation;
pub use buffer::Buffer;
pub(crate) use view::Region;
pub use view::{AsView, AsViewMut, View, ViewMut};
