//! Graphs: operations that a queue recorded instead of running them.

use std::collections::BinaryHeap;
use std::ffi::c_void;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};

use super::operation::Operation;
use super::{HostContext, check, kernels};
use crate::backend::{
    ExecutableHandle, FunctionHandle, GraphHandle, Graphs, LaunchShape, NodeHandle, NodeInfo,
    NodeKind, StreamHandle,
};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// Each operation, with the earlier ones that it depends on. A node's handle is its index.
type Graph = Vec<(Operation, Vec<usize>)>;

struct Executable {
    /// In the order that they run. Shared with the replays in flight, so that a change leaves them alone.
    steps: Arc<Vec<Operation>>,
    /// The place of each node among them.
    places: Vec<usize>,
}

/// An order of the nodes that their edges allow: the captured one, or with a seed a shuffled one.
///
/// Other libraries' calls keep their order, since one may wait for its like in another rank's graph.
fn order(graph: &Graph, seed: Option<u64>) -> Vec<usize> {
    let Some(seed) = seed else { return (0..graph.len()).collect() };
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let drawn = |index: usize| (hasher.hash_one((seed, index)), index);
    let (mut waiting, mut followers) = (vec![0; graph.len()], vec![Vec::new(); graph.len()]);
    let mut last_call = None;
    for (index, (operation, dependencies)) in graph.iter().enumerate() {
        let call = matches!(operation, Operation::Call(_)).then(|| last_call.replace(index));
        for &earlier in dependencies.iter().chain(&call.flatten()) {
            waiting[index] += 1;
            followers[earlier].push(index);
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..graph.len()).filter(|&it| waiting[it] == 0).map(drawn).collect();
    let next = || {
        let (_, index) = ready.pop()?;
        for &follower in &followers[index] {
            waiting[follower] -= 1;
            ready.extend((waiting[follower] == 0).then(|| drawn(follower)));
        }
        Some(index)
    };
    std::iter::from_fn(next).collect()
}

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

impl HostContext {
    /// # Safety
    ///
    /// The handles are live, and no other thread uses the executable.
    pub(super) unsafe fn replace_node(
        executable: ExecutableHandle,
        node: NodeHandle,
        with: Operation,
    ) {
        // SAFETY: a live handle is the box that `instantiate` made.
        let Executable { steps, places } = unsafe { &mut *executable.0.cast::<Executable>() };
        Arc::make_mut(steps)[places[node.0.addr()]] = with;
    }
}

impl Graphs for HostContext {
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { Self::queue(stream) }.with_capture(|branch| *branch = Some(Branch::default()));
        Ok(())
    }

    unsafe fn frontier(&self, stream: StreamHandle) -> Result<Vec<NodeHandle>> {
        // SAFETY: the stream is live.
        let queue = unsafe { Self::queue(stream) };
        Ok(queue.with_capture(|branch| branch.iter().flat_map(|it| &it.latest).map(node).collect()))
    }

    unsafe fn set_frontier(&self, stream: StreamHandle, nodes: &[NodeHandle]) -> Result<()> {
        let latest = nodes.iter().map(|node| node.0.addr()).collect();
        // SAFETY: the stream is live.
        unsafe { Self::queue(stream) }
            .with_capture(|branch| branch.as_mut().map(|it| it.latest = latest));
        Ok(())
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
                Operation::Launch(grid) | Operation::UncheckedLaunch(grid, _) => {
                    (NodeKind::Kernel, Some(grid.shape))
                }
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
        let order = order(graph, self.seed.or(self.is_checked.then_some(check::DEFAULT_SEED)));
        let mut places = vec![0; order.len()];
        order.iter().enumerate().for_each(|(place, &index)| places[index] = place);
        let steps = Arc::new(order.iter().map(|&index| graph[index].0.clone()).collect());
        Ok(ExecutableHandle(Box::into_raw(Box::new(Executable { steps, places })).cast()))
    }

    unsafe fn destroy_executable(&self, executable: ExecutableHandle) -> Result<()> {
        // SAFETY: the handle is the box that `instantiate` made, and is not used again.
        drop(unsafe { Box::from_raw(executable.0.cast::<Executable>()) });
        Ok(())
    }

    unsafe fn replay(&self, stream: StreamHandle, executable: ExecutableHandle) -> Result<()> {
        // SAFETY: both handles are live, and the caller keeps what the nodes use alive.
        unsafe {
            let steps = Arc::clone(&(*executable.0.cast::<Executable>()).steps);
            let queue = Self::queue(stream);
            queue.submit(Operation::Sequence(steps));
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
            let grid = kernels::grid(function, shape, arguments)?;
            Self::replace_node(executable, node, Operation::Launch(grid));
        }
        Ok(())
    }
}
