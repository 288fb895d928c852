//! Graphs and executables. A replay runs its nodes as far from the captured order as the edges allow,
//! or in a shuffled order that they allow.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use polygpu_sys::cuda::{CUDA_KERNEL_NODE_PARAMS_v2, CUfunction};
use polygpu_sys::hip::{dim3, hipKernelNodeParams};

use super::capture::Recorded;
use super::launch::Launched;
use super::objects::{Objects, new_handle};
use super::stream::{Need, Point, Work};
use super::{Args, Done, INVALID_VALUE, Row, State, Stop, forbid, require};

/// The device memory that HIP takes for each update of a launch.
const ARGUMENT_SLOT_BYTES: usize = 512;
/// The stack that HIP needs to instantiate, for each node.
const STACK_BYTES_PER_NODE: usize = 1 << 10;
const LOSSY_QUERY: i32 = 402;
/// `CUgraphEdgeData` from the programmatic port of a kernel, with the programmatic type.
const PROGRAMMATIC_EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Kernel {
        function: u64,
        shape: Launched,
    },
    Copy,
    Fill,
    /// Another library's work, which the driver reports as a function of the host.
    Foreign,
}

#[derive(Clone)]
pub(super) struct Node {
    pub handle: u64,
    pub kind: Kind,
    pub dependencies: Vec<u64>,
    pub work: Work,
}

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    /// Its capture has broken a rule.
    pub is_invalidated: bool,
}

pub(super) struct Graphs {
    /// With those still being captured.
    pub graphs: Objects<Graph>,
    executables: Objects<Vec<Node>>,
    pub events: HashMap<u64, Recorded>,
    /// The argument slots that each executable's updates have taken.
    slots: HashMap<u64, usize>,
    /// Where each executable's latest launch ends.
    replayed: HashMap<u64, Point>,
    /// The threads whose calls are making nodes, where that is a race.
    numbering: HashSet<ThreadId>,
}

impl Graphs {
    pub fn new() -> Self {
        let (graphs, executables) = (Objects::new("graph"), Objects::new("executable"));
        Self {
            graphs,
            executables,
            events: HashMap::new(),
            slots: HashMap::new(),
            replayed: HashMap::new(),
            numbering: HashSet::new(),
        }
    }

    pub fn argument_bytes(&self, context: u64) -> usize {
        let own = self.executables.live.iter().filter(|(_, (owner, _))| *owner == context);
        own.filter_map(|(handle, _)| self.slots.get(handle)).sum::<usize>() * ARGUMENT_SLOT_BYTES
    }

    pub fn kinds(&self) -> Vec<&'static str> {
        [self.graphs.kinds(), self.executables.kinds()].concat()
    }

    pub fn uses(&self, object: u64) -> bool {
        let instantiated = self.executables.live.values().flat_map(|(_, nodes)| nodes);
        self.nodes().chain(instantiated).any(|node| node.work.uses.contains(&object))
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.graphs.live.values().flat_map(|(_, graph)| &graph.nodes)
    }

    /// A node of a live graph.
    fn node(&self, handle: u64) -> Done<&Node> {
        let found = self.nodes().find(|node| node.handle == handle);
        found.ok_or_else(|| Stop::Violation("a dead or unknown node".into()))
    }
}

pub(super) const CALLS: &[Row] = &[
    ("cuGraphCreate", |s, a| {
        let context = s.current()?;
        a.put(0, s.graphs.graphs.add(context, Graph::default()))
    }),
    ("cuGraphAddKernelNode_v2", |s, a| {
        let (function, shape, arguments) = node_launch(s, a, 4)?;
        let (work, context) = (s.prepare(a, function, shape, arguments)?, s.current()?);
        let (handle, dependencies) = (new_handle(), a.list(2, a.size(3))?);
        let node = Node { handle, kind: Kind::Kernel { function, shape }, dependencies, work };
        s.graphs.graphs.get(a.word(1), context)?.nodes.push(node);
        a.put(0, handle)
    }),
    ("cuGraphDestroy hipGraphDestroy", |s, a| {
        let context = s.current_or_dead()?;
        s.graphs.graphs.remove(a.word(0), context)
    }),
    ("cuGraphGetNodes hipGraphGetNodes", |s, a| {
        let nodes = &s.graphs.graphs.any(a.word(0))?.1.nodes;
        put_list(a, 2, &nodes.iter().map(|node| node.handle).collect::<Vec<_>>())
    }),
    ("cuGraphNodeGetType hipGraphNodeGetType", |s, a| {
        a.put(
            1,
            match s.graphs.node(a.word(0))?.kind {
                Kind::Kernel { .. } => 0i32,
                Kind::Copy => 1,
                Kind::Fill => 2,
                Kind::Foreign => 3,
            },
        )
    }),
    ("cuGraphNodeGetDependencies hipGraphNodeGetDependencies", |s, a| dependencies(s, a, 0, 2)),
    ("cuGraphNodeGetDependencies_v2", |s, a| dependencies(s, a, a.word(2), 3)),
    ("cuGraphKernelNodeGetParams_v2 hipGraphKernelNodeGetParams", parameters),
    ("cuGraphInstantiateWithFlags hipGraphInstantiateWithFlags", |s, a| {
        forbid(a.word(2) != 0, "flags are not modelled")?;
        let context = s.current()?;
        let mut nodes = s.graphs.graphs.get(a.word(1), context)?.nodes.clone();
        let overflows =
            s.spec.is_hip_in(..(7, 12)) && stack_left() < nodes.len() * STACK_BYTES_PER_NODE;
        forbid(overflows, "its recursion overflows the stack")?;
        s.number(nodes.iter_mut().map(|node| &mut node.work));
        s.forbid_dead_uses(&nodes)?;
        a.put(0, s.graphs.executables.add(context, nodes))
    }),
    ("cuGraphExecDestroy hipGraphExecDestroy", |s, a| {
        let context = s.current_or_dead()?;
        s.forbid_in_use(a.word(0))?;
        s.graphs.executables.remove(a.word(0), context)
    }),
    ("cuGraphUpload", |s, a| {
        let context = s.current()?;
        s.refuse_in_capture(a.word(1))?;
        s.end_of(a.word(1), context).and(s.graphs.executables.get(a.word(0), context).map(drop))
    }),
    ("cuGraphLaunch hipGraphLaunch", replay),
    ("cuGraphExecKernelNodeSetParams_v2 hipGraphExecKernelNodeSetParams", update),
];

/// Answers a query whose second argument is null or a list, with its length at `count`.
fn put_list(args: &Args, count: usize, items: &[u64]) -> Done {
    if args.word(1) == 0 {
        return args.put(count, items.len());
    }
    let room = args.list::<usize>(count, 1)?[0];
    require(room > 0, INVALID_VALUE)?;
    let items = &items[..room.min(items.len())];
    args.write(args.word(1), items).and(args.put(count, items.len()))
}

fn dependencies(state: &mut State, args: &Args, edges: u64, count: usize) -> Done {
    let node = state.graphs.node(args.word(0))?;
    let is_dependent = matches!(node.kind, Kind::Kernel { shape, .. } if shape.dependent);
    let mut data = Vec::new();
    for &earlier in &node.dependencies {
        let is_kernel = matches!(state.graphs.node(earlier)?.kind, Kind::Kernel { .. });
        let has_data = is_dependent && is_kernel && state.spec.version >= (12, 3);
        data.push(if has_data { PROGRAMMATIC_EDGE } else { [0; 8] });
    }
    require(edges == 0 || args.word(1) != 0, INVALID_VALUE)?;
    require(edges != 0 || args.word(1) == 0 || !data.contains(&PROGRAMMATIC_EDGE), LOSSY_QUERY)?;
    put_list(args, count, &node.dependencies)?;
    if edges == 0 { Ok(()) } else { args.write(edges, &data[..args.list::<usize>(count, 1)?[0]]) }
}

/// It leaves out the arguments.
fn parameters(state: &mut State, args: &Args) -> Done {
    let Kind::Kernel { function, shape } = state.graphs.node(args.word(0))?.kind else {
        return Err(Stop::Status(INVALID_VALUE));
    };
    let Launched { grid, block, shared_bytes, .. } = shape;
    if state.spec.is_hip() {
        let [grid, block] = [grid, block].map(|[x, y, z]| dim3 { x, y, z });
        let found = hipKernelNodeParams {
            func: function as _,
            gridDim: grid,
            blockDim: block,
            sharedMemBytes: shared_bytes,
            ..Default::default()
        };
        return args.put(1, found);
    }
    let mut found = CUDA_KERNEL_NODE_PARAMS_v2::default();
    (found.func, found.sharedMemBytes) = (CUfunction(function as _), shared_bytes);
    [found.gridDimX, found.gridDimY, found.gridDimZ] = grid;
    [found.blockDimX, found.blockDimY, found.blockDimZ] = block;
    args.put(1, found)
}

/// The function, the shape and the list of arguments in a node's parameters, which are at `index`.
fn node_launch(state: &State, args: &Args, index: usize) -> Done<(u64, Launched, u64)> {
    let (function, grid, block, shared_bytes, arguments, extra) = if state.spec.is_hip() {
        let it = args.list::<hipKernelNodeParams>(index, 1)?[0];
        let [grid, block] = [it.gridDim, it.blockDim].map(|dim3 { x, y, z }| [x, y, z]);
        (it.func as u64, grid, block, it.sharedMemBytes, it.kernelParams, it.extra)
    } else {
        let it = args.list::<CUDA_KERNEL_NODE_PARAMS_v2>(index, 1)?[0];
        let grid = [it.gridDimX, it.gridDimY, it.gridDimZ];
        let block = [it.blockDimX, it.blockDimY, it.blockDimZ];
        (it.func.0 as u64, grid, block, it.sharedMemBytes, it.kernelParams, it.extra)
    };
    forbid(function == 0 || !extra.is_null(), "`kern` and `extra` are not modelled")?;
    Ok((function, Launched { grid, block, shared_bytes, ..Default::default() }, arguments as u64))
}

/// The node keeps its attributes, and replays already queued keep the old work.
fn update(state: &mut State, args: &Args) -> Done {
    let (function, Launched { grid, block, shared_bytes, .. }, arguments) =
        node_launch(state, args, 2)?;
    let Kind::Kernel { function: first, shape } = state.graphs.node(args.word(1))?.kind else {
        return Err(Stop::Status(INVALID_VALUE));
    };
    let has_cluster = state.function(function)?.kernel.cluster().is_some();
    forbid(has_cluster && function != first, "the node would keep this kernel's cluster")?;
    let shape = Launched { grid, block, shared_bytes, ..shape };
    let (work, context) = (state.prepare(args, function, shape, arguments)?, state.current()?);
    if state.spec.is_hip_in((6, 2)..) {
        require(state.free_bytes()? >= ARGUMENT_SLOT_BYTES, 2)?;
        *state.graphs.slots.entry(args.word(0)).or_default() += 1;
    }
    let nodes = state.graphs.executables.get(args.word(0), context)?;
    let node = nodes.iter_mut().find(|node| node.handle == args.word(1));
    node.map(|node| node.work = work).ok_or(Stop::Status(INVALID_VALUE))
}

fn replay(state: &mut State, args: &Args) -> Done {
    let (context, executable, stream) = (state.current()?, args.word(0), args.word(1));
    state.refuse_in_capture(stream)?;
    let mut nodes = state.graphs.executables.get(executable, context)?.clone();
    state.forbid_dead_uses(&nodes)?;
    state.launches_taken +=
        nodes.iter().filter(|it| matches!(it.kind, Kind::Kernel { .. })).count();
    let is_chain = nodes.iter().enumerate().all(|(index, node)| {
        node.dependencies.iter().eq(nodes[..index].last().map(|earlier| &earlier.handle))
    });
    forbid(!is_chain && state.spec.is_hip(), "branches, which it may crash on or misorder")?;
    let uses: Vec<_> =
        nodes.iter().flat_map(|node| node.work.uses.clone()).chain([executable]).collect();
    // The replay is one piece of work, and another from each node on that waits for something.
    // CUDA puts it behind the executable's previous launch, on whichever stream.
    let previous = state.graphs.replayed.get(&executable).filter(|_| !state.spec.is_hip());
    let mut pieces = vec![(previous.map_or(Need::Nothing, |&end| Need::Point(end)), Vec::new())];
    let mut shuffle = state.replay_seed.map(fastrand::Rng::with_seed);
    while !nodes.is_empty() {
        let left: HashSet<_> = nodes.iter().map(|node| node.handle).collect();
        let is_ready =
            |&index: &usize| !nodes[index].dependencies.iter().any(|it| left.contains(it));
        let ready: Vec<_> = (0..nodes.len()).filter(is_ready).collect();
        let chosen = shuffle.as_mut().map_or(ready.len() - 1, |random| random.usize(..ready.len()));
        let Work { need, action, .. } = nodes.remove(ready[chosen]).work;
        match (need, pieces.last_mut()) {
            (Need::Nothing, Some((_, actions))) => actions.push(action),
            _ => pieces.push((need, vec![action])),
        }
    }
    pieces.into_iter().try_for_each(|(need, actions)| {
        let run = move |state: &mut State| actions.iter().try_for_each(|action| action(state));
        state.enqueue_after(stream, need, uses.clone(), run)
    })?;
    let end = state.end_of(stream, context)?;
    state.graphs.replayed.insert(executable, end);
    Ok(())
}

/// How many bytes of this thread's stack are unused.
fn stack_left() -> usize {
    let (mut lowest, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are filled before they are read, and the outputs are locals.
    unsafe {
        let mut attributes = std::mem::zeroed();
        assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
        libc::pthread_attr_getstack(&attributes, &mut lowest, &mut size);
        libc::pthread_attr_destroy(&mut attributes);
    }
    (&raw const size).addr() - lowest.addr()
}

impl State {
    /// Before 7.14, nodes that HIP makes during another thread's making of some are left out.
    pub(super) fn number<'a>(&mut self, nodes: impl IntoIterator<Item = &'a mut Work>) {
        if self.spec.is_hip_in(..(7, 14)) {
            self.graphs.numbering.insert(thread::current().id());
            if self.graphs.numbering.len() > 1 {
                nodes.into_iter().for_each(|work| work.action = Arc::new(|_| Ok(())));
            }
        }
    }

    pub fn is_numbering_here(&self) -> bool {
        !self.graphs.numbering.is_empty() && self.graphs.numbering.contains(&thread::current().id())
    }

    pub fn finish_numbering(&mut self) {
        self.graphs.numbering.remove(&thread::current().id());
    }

    fn forbid_dead_uses(&self, nodes: &[Node]) -> Done {
        let is_live = |it| {
            self.memory.live.contains_key(it)
                || self.modules.live.contains_key(it)
                || self.foreign.contains(it)
        };
        let mut uses = nodes.iter().flat_map(|node| &node.work.uses);
        forbid(!uses.all(is_live), "a node's memory or module has gone")
    }
}
