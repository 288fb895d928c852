//! What a backend implements to find bugs in kernels. The rules of `traits` hold here too.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::{Address, ExecutableHandle, FunctionHandle, LaunchShape, NodeHandle, StreamHandle};
use crate::{Error, Result};

/// Memory that a launch says that its kernel uses.
#[derive(Clone, Copy)]
#[cfg_attr(not(all(feature = "host", target_os = "linux")), allow(dead_code))]
pub(crate) struct DeclaredMemory {
    /// The argument that points to it, unless the kernel reaches it some other way.
    pub argument: Option<usize>,
    pub address: Address,
    pub bytes: usize,
    pub is_writable: bool,
}

/// A launch, with all that the API knows of it.
#[cfg_attr(not(all(feature = "host", target_os = "linux")), allow(dead_code))]
pub(crate) struct DeclaredLaunch<'a> {
    pub function: FunctionHandle,
    pub shape: &'a LaunchShape,
    /// As for [`Kernels::launch`](super::Kernels::launch).
    pub arguments: &'a [*const c_void],
    /// The Rust type of each argument, as `std::any::type_name` gives it.
    pub types: Vec<&'static str>,
    pub memory: Vec<DeclaredMemory>,
}

pub(crate) type Report = Box<dyn Fn(Error) + Send + Sync>;

/// A context in checked mode. These calls take the place of those that they are named after.
pub(crate) trait Checking {
    unsafe fn launch(&self, stream: StreamHandle, launch: DeclaredLaunch<'_>) -> Result<()>;
    unsafe fn update_launch(
        &self,
        executable: ExecutableHandle,
        node: NodeHandle,
        launch: DeclaredLaunch<'_>,
    ) -> Result<()>;
    /// Makes the range a new buffer's, which nothing has written: in order on `stream`, or at once.
    unsafe fn poison(&self, stream: Option<StreamHandle>, address: Address, bytes: usize);
    /// Code that is not checked is writing the range.
    fn note_written(&self, address: Address, bytes: usize);
    /// Lets kernels use this memory undeclared, for as long as the result lives.
    fn exempt(&self, address: Address, bytes: usize) -> Arc<dyn Send + Sync>;
    /// Where the growable buffer at `address` is to keep how many of its bytes queued work may use.
    fn follow_growth(&self, address: Address) -> Arc<AtomicUsize>;
    /// Has `report` called with the first thing that a kernel on `stream` is found to do, before that
    /// kernel counts as finished. No call fails for a finding, and the context lives on.
    unsafe fn on_finding(&self, stream: StreamHandle, report: Report);
}
