//! Capturing and replaying.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::{Mutex, MutexGuard, PoisonError};

use polygpu_sys::hip::*;

use super::captures::{self, NODES};
use super::context::Context;
use super::executable::Executable;
use crate::Result;
use crate::backend::vendor::{call, list, release, within};
use crate::backend::{
    ExecutableHandle, FunctionHandle, GraphHandle, Graphs, LaunchShape, NodeHandle, NodeInfo,
    NodeKind, StreamHandle,
};
use crate::sync::lock;

/// # Safety
/// The handle is from `instantiate`, and is not destroyed while the result is used.
unsafe fn executable_at<'a>(handle: ExecutableHandle) -> MutexGuard<'a, Executable> {
    // SAFETY: as the caller promises.
    lock(unsafe { &*handle.0.cast() })
}

impl Context {
    /// # Safety
    /// The node is live, and the context is current.
    unsafe fn describe(&self, node: hipGraphNode_t) -> Result<NodeInfo> {
        let mut kind = Default::default();
        // SAFETY: the outputs are locals, and each list is as long as the driver is told.
        unsafe {
            call!(self.api, hipGraphNodeGetType(node, &mut kind))?;
            let (kind, shape) = match kind {
                hipGraphNodeTypeKernel => {
                    let mut found = hipKernelNodeParams::default();
                    call!(self.api, hipGraphKernelNodeGetParams(node, &mut found))?;
                    let [grid, block] =
                        [found.gridDim, found.blockDim].map(|dim3 { x, y, z }| [x, y, z]);
                    let (shared_bytes, attributes) = (found.sharedMemBytes, Default::default());
                    (NodeKind::Kernel, Some(LaunchShape { grid, block, shared_bytes, attributes }))
                }
                hipGraphNodeTypeMemcpy => (NodeKind::Copy, None),
                hipGraphNodeTypeMemset => (NodeKind::Fill, None),
                _ => (NodeKind::Other, None),
            };
            let dependencies = list(|nodes, count| {
                call!(self.api, hipGraphNodeGetDependencies(node, nodes, count))
            })?;
            let dependencies = dependencies.iter().map(|node| NodeHandle(node.0)).collect();
            Ok(NodeInfo { handle: NodeHandle(node.0), kind, shape, dependencies })
        }
    }

    /// After a failed capture, a stream refuses work and counts as capturing, so that its device would
    /// never seem idle again. An empty capture ends that. Seen in 6.4 and 7.2.
    ///
    /// # Safety
    /// The stream is live.
    unsafe fn recover_from_capture(&self, stream: hipStream_t) -> Result<()> {
        let (_current, mut empty) = (self.enter()?, hipGraph_t::NULL);
        // SAFETY: the output is a local, and nothing else has the graph.
        unsafe {
            call!(self.api, hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed))?;
            call!(self.api, hipStreamEndCapture(stream, &mut empty))?;
            call!(self.api, hipGraphDestroy(empty))
        }
    }
}

impl Graphs for Context {
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        let _numbering = self.numbering();
        // SAFETY: the stream is live.
        unsafe {
            within!(
                self,
                call!(hipStreamBeginCapture(hipStream_t(stream.0), hipStreamCaptureModeRelaxed))
            )
        }?;
        captures::note_begun(stream);
        Ok(())
    }

    fn replays_branches(&self) -> bool {
        !(self.api.quirks.branching_replay_crashes || self.api.quirks.branching_replay_misorders)
    }

    unsafe fn frontier(&self, stream: StreamHandle) -> Result<Vec<NodeHandle>> {
        let (_current, stream) = (self.enter()?, hipStream_t(stream.0));
        let (mut status, mut id, mut graph) = Default::default();
        let (mut nodes, mut count) = (null(), 0);
        // SAFETY: the outputs are locals, and the list is valid until the stream's next call.
        unsafe {
            call!(
                self.api,
                hipStreamGetCaptureInfo_v2(
                    stream,
                    &mut status,
                    &mut id,
                    &mut graph,
                    &mut nodes,
                    &mut count
                )
            )?;
            Ok((0..count).map(|index| NodeHandle((*nodes.add(index)).0)).collect())
        }
    }

    unsafe fn set_frontier(&self, stream: StreamHandle, nodes: &[NodeHandle]) -> Result<()> {
        let mut nodes: Vec<_> = nodes.iter().map(|node| hipGraphNode_t(node.0)).collect();
        let list = if nodes.is_empty() { std::ptr::null_mut() } else { nodes.as_mut_ptr() };
        let (stream, count, how) =
            (hipStream_t(stream.0), nodes.len(), hipStreamSetCaptureDependencies);
        // SAFETY: the handles are live, and the runtime only reads the list.
        unsafe {
            within!(self, call!(hipStreamUpdateCaptureDependencies(stream, list, count, how)))
        }
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        captures::note_ended(stream);
        let (_numbering, mut graph) = (self.numbering(), hipGraph_t::NULL);
        // SAFETY: the stream is live.
        unsafe {
            release!(self, hipStreamEndCapture(hipStream_t(stream.0), &mut graph))
                .inspect_err(|_| _ = self.recover_from_capture(hipStream_t(stream.0)))
        }?;
        Ok(GraphHandle(graph.0))
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the graph is live, and not used again.
        unsafe { release!(self, hipGraphDestroy(hipGraph_t(graph.0))) }
    }

    unsafe fn nodes(&self, graph: GraphHandle) -> Result<Vec<NodeInfo>> {
        let (_current, _alone, graph) = (self.enter()?, lock(&NODES), hipGraph_t(graph.0));
        // SAFETY: the graph is live, and so are its nodes.
        unsafe {
            let nodes =
                list(|nodes, count| call!(self.api, hipGraphGetNodes(graph, nodes, count)))?;
            nodes.into_iter().map(|node| self.describe(node)).collect()
        }
    }

    unsafe fn instantiate(&self, graph: GraphHandle) -> Result<ExecutableHandle> {
        // SAFETY: the graph is live, and is destroyed after its executables.
        let executable = unsafe { Executable::new(self, hipGraph_t(graph.0)) }?;
        Ok(ExecutableHandle(Box::into_raw(Box::new(Mutex::new(executable))).cast()))
    }

    unsafe fn destroy_executable(&self, executable: ExecutableHandle) -> Result<()> {
        // SAFETY: the handle is a box that `instantiate` made. It is idle, and not used again.
        unsafe {
            let owned = Box::from_raw(executable.0.cast::<Mutex<Executable>>());
            owned.into_inner().unwrap_or_else(PoisonError::into_inner).destroy(self)
        }
    }

    unsafe fn replay(&self, stream: StreamHandle, executable: ExecutableHandle) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe { executable_at(executable).replay(self, stream) }
    }

    unsafe fn update_launch(
        &self,
        executable: ExecutableHandle,
        node: NodeHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
        size_of: &dyn Fn(usize) -> usize,
    ) -> Result<()> {
        let launch = (node, function, shape);
        // SAFETY: as the caller promises.
        unsafe { executable_at(executable).update(self, launch, arguments, size_of) }
    }
}
