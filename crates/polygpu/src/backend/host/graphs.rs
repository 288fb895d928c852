//! Graphs: operations that a queue recorded instead of running them.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use super::operation::Operation;
use super::{HostContext, kernels};
use crate::backend::{
    ExecutableHandle, FunctionHandle, GraphHandle, Graphs, LaunchShape, NodeHandle, NodeInfo,
    NodeKind, StreamHandle,
};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// Each operation, with the earlier ones that it depends on. A node's handle is its index.
type Graph = Vec<(Operation, Vec<usize>)>;
/// Shared with the replays in flight, so that a change leaves them alone.
type Executable = Arc<Vec<Operation>>;

/// One stream's place in a capture.
#[derive(Clone, Default)]
pub(super) struct Branch {
    graph: Arc<Mutex<Graph>>,
    latest: Vec<usize>,
}

impl Branch {
    pub(super) fn add(&mut self, operation: Operation) {
        let mut graph = lock(&self.graph);
        let dependencies = std::mem::replace(&mut self.latest, vec![graph.len()]);
        graph.push((operation, dependencies));
    }

    /// Makes what `waiter` records next depend on this branch too.
    pub(super) fn join(self, waiter: &mut Option<Branch>) {
        let Some(waiter) = waiter else { return *waiter = Some(self) };
        waiter.latest.extend(self.latest);
        waiter.latest.sort_unstable();
        waiter.latest.dedup();
    }
}

fn node(index: &usize) -> NodeHandle {
    NodeHandle(std::ptr::without_provenance_mut(*index))
}

impl Graphs for HostContext {
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { Self::queue(stream) }.with_capture(|branch| *branch = Some(Branch::default()));
        Ok(())
    }

    unsafe fn latest_node(&self, stream: StreamHandle) -> Result<Option<NodeHandle>> {
        // SAFETY: the stream is live.
        let queue = unsafe { Self::queue(stream) };
        Ok(queue.with_capture(|branch| branch.as_ref()?.latest.last().map(node)))
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        // SAFETY: the stream is live.
        let branch = unsafe { Self::queue(stream) }.with_capture(Option::take);
        let branch = branch
            .ok_or_else(|| Error::new(ErrorKind::InvalidState, "the stream is not capturing"))?;
        let graph: Graph = std::mem::take(&mut lock(&branch.graph));
        Ok(GraphHandle(Box::into_raw(Box::new(graph)).cast()))
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the handle is the box that `end_capture` made, and is not used again.
        drop(unsafe { Box::from_raw(graph.0.cast::<Graph>()) });
        Ok(())
    }

    unsafe fn nodes(&self, graph: GraphHandle) -> Result<Vec<NodeInfo>> {
        // SAFETY: a live handle is the box that `end_capture` made.
        let graph = unsafe { &*graph.0.cast::<Graph>() };
        let nodes = graph.iter().enumerate().map(|(index, (operation, dependencies))| {
            let (kind, shape) = match operation {
                Operation::Launch(grid) => (NodeKind::Kernel, Some(grid.shape)),
                Operation::Copy { .. } | Operation::Copy2d { .. } => (NodeKind::Copy, None),
                Operation::Fill { .. } => (NodeKind::Fill, None),
                _ => (NodeKind::Other, None),
            };
            NodeInfo {
                handle: node(&index),
                kind,
                shape,
                dependencies: dependencies.iter().map(node).collect(),
            }
        });
        Ok(nodes.collect())
    }

    unsafe fn instantiate(&self, graph: GraphHandle) -> Result<ExecutableHandle> {
        // SAFETY: a live handle is the box that `end_capture` made.
        let graph = unsafe { &*graph.0.cast::<Graph>() };
        let steps: Executable = Arc::new(graph.iter().map(|node| node.0.clone()).collect());
        Ok(ExecutableHandle(Box::into_raw(Box::new(steps)).cast()))
    }

    unsafe fn destroy_executable(&self, executable: ExecutableHandle) -> Result<()> {
        // SAFETY: the handle is the box that `instantiate` made, and is not used again.
        drop(unsafe { Box::from_raw(executable.0.cast::<Executable>()) });
        Ok(())
    }

    unsafe fn replay(&self, stream: StreamHandle, executable: ExecutableHandle) -> Result<()> {
        // SAFETY: both handles are live, and the caller keeps what the nodes use alive.
        unsafe {
            let steps = Arc::clone(&*executable.0.cast::<Executable>());
            Self::queue(stream).submit(Operation::Sequence(steps));
        }
        Ok(())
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
        // SAFETY: the handles are live, and no other thread uses the executable.
        unsafe {
            let steps = Arc::make_mut(&mut *executable.0.cast::<Executable>());
            steps[node.0.addr()] = kernels::operation(function, shape, arguments)?;
        }
        Ok(())
    }
}
