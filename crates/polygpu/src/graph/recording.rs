//! What a capture leaves.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::launches::Launches;
use super::recorder::Identity;
use super::results::GraphResults;
use super::temporaries::ChunkHolds;
use super::uses::Uses;
use crate::Result;
use crate::backend::{DriverContext, GraphHandle};
use crate::memory::ResourceHold;
use crate::order::Native;
use crate::runtime::Context;
use crate::sync::lock;

/// Captured work, to [inspect](Self::nodes) or to [instantiate](Self::instantiate). Clones share it.
///
/// It keeps its buffers and modules alive.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let mut x = context.stream()?.alloc::<u32>(8)?;
/// let (graph, ()) = context.capture(|capture| capture.fill(&mut x, 0))?;
/// assert!(graph.to_dot()?.starts_with("digraph"));
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph {
    pub(super) recording: Arc<Recording>,
    pub(super) uses: Arc<Uses>,
}

/// The part of a graph that its executables keep.
pub(super) struct Recording {
    /// Before `launches`, so that it goes before their modules do.
    pub native: Arc<NativeGraph>,
    pub launches: Launches,
    pub results: GraphResults,
    pub _chunks: ChunkHolds,
    pub identity: Identity,
    pub context: Context,
}

pub(super) struct NativeGraph {
    native: Arc<Native>,
    /// The vendors' graphs are not thread-safe.
    handle: Mutex<GraphHandle>,
    /// NCCL, for one, cannot destroy a communicator while a graph has it.
    _resources: Vec<ResourceHold>,
}

impl NativeGraph {
    pub fn new(native: &Arc<Native>, handle: GraphHandle, uses: &Uses) -> Self {
        Self { native: native.clone(), handle: Mutex::new(handle), _resources: uses.resources() }
    }

    /// Makes a call that uses the graph or its nodes.
    #[inline]
    pub fn call<T>(
        &self,
        call: impl FnOnce(&dyn DriverContext, GraphHandle) -> Result<T>,
    ) -> Result<T> {
        self.native.call(|driver| call(driver, *lock(&self.handle)))
    }
}

impl Drop for NativeGraph {
    fn drop(&mut self) {
        // SAFETY: each executable keeps this alive until it is destroyed.
        self.native.release(|driver| unsafe { driver.destroy_graph(*lock(&self.handle)) });
    }
}

impl Graph {
    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.recording.context
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("device", self.context().device()).finish_non_exhaustive()
    }
}
