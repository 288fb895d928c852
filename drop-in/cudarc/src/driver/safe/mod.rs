//! The safe API. [`driver`](super) has the same names.

mod context;
mod copies;
mod event;
mod function;
mod graph;
mod handles;
mod host;
mod launch;
mod module;
mod pointers;
mod slice;
mod storage;
mod stream;

pub use context::CudaContext;
pub use event::CudaEvent;
pub use function::CudaFunction;
pub use graph::CudaGraph;
pub use host::{HostSlice, PinnedHostSlice, UnifiedSlice};
pub use launch::{LaunchArgs, LaunchConfig, PushKernelArg};
pub use module::CudaModule;
pub use pointers::{DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop};
pub use slice::{CudaSlice, CudaView, CudaViewMut};
pub use stream::CudaStream;

pub use super::result::DriverError;
pub use crate::types::{DeviceRepr, ValidAsZeroBits};
#[allow(unused_imports, reason = "only the optional libraries use these")]
pub(crate) use {pointers::Reached, pointers::buffer_at};

type Result<T> = std::result::Result<T, DriverError>;
