//! Capturing and replaying.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use polygpu_sys::cuda::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{call, list, release, within};
use crate::backend::{
    ExecutableHandle, FunctionHandle, GraphHandle, Graphs, LaunchShape, NodeHandle, NodeInfo,
    NodeKind, StreamHandle,
};

/// A launch as a node takes it, without its attributes. It points into `arguments`.
pub(super) fn node_parameters(
    function: FunctionHandle,
    shape: &LaunchShape,
    arguments: &[*const c_void],
) -> CUDA_KERNEL_NODE_PARAMS_v2 {
    CUDA_KERNEL_NODE_PARAMS_v2 {
        func: CUfunction(function.0),
        gridDimX: shape.grid[0],
        gridDimY: shape.grid[1],
        gridDimZ: shape.grid[2],
        blockDimX: shape.block[0],
        blockDimY: shape.block[1],
        blockDimZ: shape.block[2],
        sharedMemBytes: shape.shared_bytes,
        kernelParams: arguments.as_ptr().cast_mut().cast(),
        ..Default::default()
    }
}

impl Context {
    /// # Safety
    /// The node is live, and the context is current.
    unsafe fn describe(&self, node: CUgraphNode) -> Result<NodeInfo> {
        let mut kind = Default::default();
        // SAFETY: the outputs are locals, and each list is as long as the driver is told.
        unsafe {
            call!(self.api, cuGraphNodeGetType(node, &mut kind))?;
            let (kind, shape) = match kind {
                CU_GRAPH_NODE_TYPE_KERNEL => {
                    let mut found = CUDA_KERNEL_NODE_PARAMS_v2::default();
                    call!(self.api, cuGraphKernelNodeGetParams(node, &mut found))?;
                    let shape = LaunchShape {
                        grid: [found.gridDimX, found.gridDimY, found.gridDimZ],
                        block: [found.blockDimX, found.blockDimY, found.blockDimZ],
                        shared_bytes: found.sharedMemBytes,
                        attributes: Default::default(),
                    };
                    (NodeKind::Kernel, Some(shape))
                }
                CU_GRAPH_NODE_TYPE_MEMCPY => (NodeKind::Copy, None),
                CU_GRAPH_NODE_TYPE_MEMSET => (NodeKind::Fill, None),
                _ => (NodeKind::Other, None),
            };
            // From 12.3 on an edge may have data, and a query that would drop it fails.
            let dependencies = list(|nodes: *mut CUgraphNode, count| {
                if self.api.functions.cuGraphNodeGetDependencies_v2.is_none() {
                    return call!(self.api, cuGraphNodeGetDependencies(node, nodes, count));
                }
                let mut edges = vec![CUgraphEdgeData::default(); *count];
                let edges = if nodes.is_null() { null_mut() } else { edges.as_mut_ptr() };
                call!(self.api, cuGraphNodeGetDependencies_v2(node, nodes, edges, count))
            })?;
            let dependencies = dependencies.iter().map(|node| NodeHandle(node.0)).collect();
            Ok(NodeInfo { handle: NodeHandle(node.0), kind, shape, dependencies })
        }
    }
}

impl Graphs for Context {
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        self.await_bursts();
        // SAFETY: the stream is live.
        unsafe {
            within!(
                self,
                call!(cuStreamBeginCapture(CUstream(stream.0), CU_STREAM_CAPTURE_MODE_RELAXED))
            )
        }
    }

    unsafe fn frontier(&self, stream: StreamHandle) -> Result<Vec<NodeHandle>> {
        let (_current, stream) = (self.enter()?, CUstream(stream.0));
        let (mut status, mut id, mut graph) = Default::default();
        let (mut nodes, mut count) = (null(), 0);
        // SAFETY: the outputs are locals, and the list is valid until the stream's next call.
        unsafe {
            if self.api.functions.cuStreamGetCaptureInfo_v3.is_some() {
                let mut edges = null();
                call!(
                    self.api,
                    cuStreamGetCaptureInfo_v3(
                        stream,
                        &mut status,
                        &mut id,
                        &mut graph,
                        &mut nodes,
                        &mut edges,
                        &mut count
                    )
                )?;
            } else {
                call!(
                    self.api,
                    cuStreamGetCaptureInfo(
                        stream,
                        &mut status,
                        &mut id,
                        &mut graph,
                        &mut nodes,
                        &mut count
                    )
                )?;
            }
            Ok((0..count).map(|index| NodeHandle((*nodes.add(index)).0)).collect())
        }
    }

    unsafe fn set_frontier(&self, stream: StreamHandle, nodes: &[NodeHandle]) -> Result<()> {
        let mut nodes: Vec<_> = nodes.iter().map(|node| CUgraphNode(node.0)).collect();
        let list = if nodes.is_empty() { null_mut() } else { nodes.as_mut_ptr() };
        let (_current, stream, how) =
            (self.enter()?, CUstream(stream.0), CU_STREAM_SET_CAPTURE_DEPENDENCIES);
        // SAFETY: the handles are live, and the driver only reads the list.
        unsafe {
            call!(self.api, cuStreamUpdateCaptureDependencies(stream, list, nodes.len(), how))
        }
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        let mut graph = CUgraph::NULL;
        // SAFETY: the stream is live.
        unsafe { release!(self, cuStreamEndCapture(CUstream(stream.0), &mut graph)) }?;
        Ok(GraphHandle(graph.0))
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the graph is live, and not used again.
        unsafe { release!(self, cuGraphDestroy(CUgraph(graph.0))) }
    }

    unsafe fn nodes(&self, graph: GraphHandle) -> Result<Vec<NodeInfo>> {
        let (_current, graph) = (self.enter()?, CUgraph(graph.0));
        // SAFETY: the graph is live, and so are its nodes.
        unsafe {
            let nodes = list(|nodes, count| call!(self.api, cuGraphGetNodes(graph, nodes, count)))?;
            nodes.into_iter().map(|node| self.describe(node)).collect()
        }
    }

    unsafe fn instantiate(&self, graph: GraphHandle) -> Result<ExecutableHandle> {
        self.await_bursts();
        // SAFETY: the graph is live.
        unsafe { within!(self, get!(cuGraphInstantiateWithFlags(CUgraph(graph.0), 0))) }
            .map(|executable: CUgraphExec| ExecutableHandle(executable.0))
    }

    unsafe fn destroy_executable(&self, executable: ExecutableHandle) -> Result<()> {
        // SAFETY: the executable is live and idle.
        unsafe { release!(self, cuGraphExecDestroy(CUgraphExec(executable.0))) }
    }

    unsafe fn replay(&self, stream: StreamHandle, executable: ExecutableHandle) -> Result<()> {
        let stream = self.flushed(stream)?;
        // SAFETY: the handles are live.
        unsafe { within!(self, call!(cuGraphLaunch(CUgraphExec(executable.0), stream))) }
    }

    unsafe fn update_launch(
        &self,
        executable: ExecutableHandle,
        node: NodeHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
        _: &dyn Fn(usize) -> usize,
    ) -> Result<()> {
        let parameters = node_parameters(function, shape, arguments);
        let (executable, node) = (CUgraphExec(executable.0), CUgraphNode(node.0));
        // SAFETY: the handles are live, and the driver copies the arguments.
        unsafe {
            within!(self, call!(cuGraphExecKernelNodeSetParams(executable, node, &parameters)))
        }
    }
}
