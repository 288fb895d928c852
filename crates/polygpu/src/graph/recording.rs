//! What a capture leaves.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::recorder::Identity;
use super::results::GraphResults;
use super::uses::{Claims, Uses};
use crate::Result;
use crate::backend::{Attributes, DriverContext, GraphHandle, NodeHandle};
use crate::kernel::{Argument, Function};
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
    pub launches: Vec<RecordedLaunch>,
    pub arguments: Arguments,
    pub results: GraphResults,
    pub identity: Identity,
    pub context: Context,
}

pub(super) struct RecordedLaunch {
    /// `None` if the launch failed.
    pub node: Option<NodeHandle>,
    pub function: Arc<Function>,
    pub attributes: Attributes,
    /// Their numbers in the recording's [`Arguments`].
    pub arguments: Range<usize>,
    pub claims: Claims,
}

/// The bytes of the arguments of all launches, end to end, which spares each an allocation.
#[derive(Default)]
pub(super) struct Arguments {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Arguments {
    /// Gives their numbers.
    pub fn add(&mut self, arguments: &[Argument<'_>]) -> Range<usize> {
        let first = self.ends.len();
        for argument in arguments {
            self.bytes.extend_from_slice(argument.as_bytes());
            self.ends.push(self.bytes.len());
        }
        first..self.ends.len()
    }

    pub fn get(&self, number: usize) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[number]]
    }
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
