//! Capturing and replaying.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use polygpu_sys::hip::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{call, list, release, within};
use crate::backend::{
    EventHandle, ExecutableHandle, FunctionHandle, GraphHandle, Graphs, LaunchShape, NodeHandle,
    NodeInfo, NodeKind, StreamHandle, Streams,
};

impl Context {
    /// What the stream's next node would depend on. `None` if it is in no capture.
    ///
    /// # Safety
    /// The stream is live.
    unsafe fn frontier(&self, stream: StreamHandle) -> Result<Option<Vec<NodeHandle>>> {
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
            let nodes = (0..count).map(|index| NodeHandle((*nodes.add(index)).0));
            Ok((status != hipStreamCaptureStatusNone).then(|| nodes.collect()))
        }
    }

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
}

impl Graphs for Context {
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe {
            within!(
                self,
                call!(hipStreamBeginCapture(hipStream_t(stream.0), hipStreamCaptureModeRelaxed))
            )
        }
    }

    unsafe fn latest_node(&self, stream: StreamHandle) -> Result<Option<NodeHandle>> {
        // SAFETY: the stream is live.
        let nodes = unsafe { self.frontier(stream) }?;
        Ok(nodes.filter(|nodes| nodes.len() == 1).map(|nodes| nodes[0]))
    }

    unsafe fn record_in_capture(
        &self,
        event: EventHandle,
        stream: StreamHandle,
    ) -> Result<Vec<NodeHandle>> {
        // SAFETY: the handles are live.
        unsafe {
            self.record_event(event, stream)?;
            self.frontier(stream).map(Option::unwrap_or_default)
        }
    }

    unsafe fn wait_in_capture(
        &self,
        stream: StreamHandle,
        event: EventHandle,
        nodes: &[NodeHandle],
    ) -> Result<()> {
        // A wait makes the stream a child of the event's, and the capture's end recurses through
        // the children: for ever, if forks have waited for each other. So only a fork itself is
        // a wait. In 6.x and 7.x.
        // SAFETY: the handles are live, and the runtime only reads the list.
        unsafe {
            if self.frontier(stream)?.is_none() {
                return self.wait_event(stream, event);
            }
            if nodes.is_empty() {
                return Ok(());
            }
            let mut nodes: Vec<_> = nodes.iter().map(|node| hipGraphNode_t(node.0)).collect();
            within!(
                self,
                call!(hipStreamUpdateCaptureDependencies(
                    hipStream_t(stream.0),
                    nodes.as_mut_ptr(),
                    nodes.len(),
                    hipStreamAddCaptureDependencies
                ))
            )
        }
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        let mut graph = hipGraph_t::NULL;
        // SAFETY: the stream is live.
        unsafe { release!(self, hipStreamEndCapture(hipStream_t(stream.0), &mut graph)) }?;
        Ok(GraphHandle(graph.0))
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the graph is live, and not used again.
        unsafe { release!(self, hipGraphDestroy(hipGraph_t(graph.0))) }
    }

    unsafe fn nodes(&self, graph: GraphHandle) -> Result<Vec<NodeInfo>> {
        let (_current, graph) = (self.enter()?, hipGraph_t(graph.0));
        // SAFETY: the graph is live, and so are its nodes.
        unsafe {
            let nodes =
                list(|nodes, count| call!(self.api, hipGraphGetNodes(graph, nodes, count)))?;
            nodes.into_iter().map(|node| self.describe(node)).collect()
        }
    }

    unsafe fn instantiate(&self, graph: GraphHandle) -> Result<ExecutableHandle> {
        // SAFETY: the graph is live.
        unsafe { within!(self, get!(hipGraphInstantiateWithFlags(hipGraph_t(graph.0), 0))) }
            .map(|executable: hipGraphExec_t| ExecutableHandle(executable.0))
    }

    unsafe fn destroy_executable(&self, executable: ExecutableHandle) -> Result<()> {
        // SAFETY: the executable is live and idle.
        unsafe { release!(self, hipGraphExecDestroy(hipGraphExec_t(executable.0))) }
    }

    unsafe fn replay(&self, stream: StreamHandle, executable: ExecutableHandle) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe {
            within!(
                self,
                call!(hipGraphLaunch(hipGraphExec_t(executable.0), hipStream_t(stream.0)))
            )
        }
    }

    unsafe fn update_launch(
        &self,
        executable: ExecutableHandle,
        node: NodeHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
    ) -> Result<()> {
        let [grid, block] = [shape.grid, shape.block].map(|[x, y, z]| dim3 { x, y, z });
        let parameters = hipKernelNodeParams {
            blockDim: block,
            extra: null_mut(),
            func: function.0,
            gridDim: grid,
            kernelParams: arguments.as_ptr().cast_mut().cast(),
            sharedMemBytes: shape.shared_bytes,
        };
        let (executable, node) = (hipGraphExec_t(executable.0), hipGraphNode_t(node.0));
        // SAFETY: the handles are live, and the driver copies the arguments.
        unsafe {
            within!(self, call!(hipGraphExecKernelNodeSetParams(executable, node, &parameters)))
        }
    }
}
