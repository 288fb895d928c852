//! An executable graph whose memory stays bounded, however often it is updated.
//!
//! HIP puts the arguments of each update into new device memory, and frees that only with the
//! executable. So ours keeps the latest update of each launch, and counts what HIP has taken. Past
//! a budget, updates are only kept, and the next replay *renews* HIP's executable: it instantiates
//! the graph again and applies them. The old one goes once the replays before that have finished.
//!
//! Renewing waits for a replay because only then is all the graph's memory known to be mapped.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;

use polygpu_sys::hip::*;

use super::captures::NODES;
use super::context::Context;
use super::slots::Slot;
use crate::backend::vendor::{release, within};
use crate::backend::{FunctionHandle, LaunchShape, NodeHandle, StreamHandle};
use crate::sync::lock;
use crate::{Error, Result};

/// The least that updates may take before a renewal, which costs about as much as instantiating.
const BUDGET_BYTES: usize = 4 << 20;
/// With many updated launches, the budget is that of this many updates of them all.
const BUDGET_ROUNDS: usize = 16;
/// What HIP adds to a launch's own arguments, and what it aligns them to.
const HIDDEN_BYTES: usize = 256;

/// A graph of up to this many nodes is instantiated on the caller's stack.
const SHALLOW_NODES: usize = 256;
const BASE_STACK_BYTES: usize = 2 << 20;
const STACK_BYTES_PER_NODE: usize = 4 << 10;

pub(super) struct Executable {
    graph: hipGraph_t,
    native: hipGraphExec_t,
    /// The latest of each updated launch, by the address of its node.
    updates: HashMap<usize, Update>,
    /// What applying all those takes.
    round_bytes: usize,
    /// What updates have taken in `native`.
    taken_bytes: usize,
    /// `native` lacks some of `updates`.
    needs_renewal: bool,
    /// Earlier natives, each with a slot that is reached after its last replay.
    replaced: Vec<(hipGraphExec_t, Slot)>,
}

struct Update {
    node: NodeHandle,
    function: FunctionHandle,
    shape: LaunchShape,
    /// The arguments' bytes, end to end.
    bytes: Vec<u8>,
    /// Where each starts.
    offsets: Vec<usize>,
}

impl Update {
    fn cost(&self) -> usize {
        (self.bytes.len() + HIDDEN_BYTES).next_multiple_of(HIDDEN_BYTES)
    }
}

impl Executable {
    /// # Safety
    /// The graph is of `context`, and outlives the result. The other methods take that context.
    pub unsafe fn new(context: &Context, graph: hipGraph_t) -> Result<Self> {
        Ok(Self {
            graph,
            // SAFETY: the graph is live.
            native: unsafe { instantiate(context, graph) }?,
            updates: HashMap::new(),
            round_bytes: 0,
            taken_bytes: 0,
            needs_renewal: false,
            replaced: Vec::new(),
        })
    }

    /// # Safety
    /// As for `Graphs::update_launch`.
    pub unsafe fn update(
        &mut self,
        context: &Context,
        (node, function, shape): (NodeHandle, FunctionHandle, &LaunchShape),
        arguments: &[*const c_void],
        size_of: &dyn Fn(usize) -> usize,
    ) -> Result<()> {
        if !self.needs_renewal {
            // SAFETY: as the caller promises.
            unsafe { set_launch(context, self.native, (node, function, shape), arguments) }?;
        }
        if !context.api.quirks.updates_leak {
            return Ok(());
        }
        let new = || Update { node, function, shape: *shape, bytes: vec![], offsets: vec![] };
        let known = self.updates.len();
        let update = self.updates.entry(node.0.addr()).or_insert_with(new);
        update.shape = *shape;
        update.bytes.clear();
        update.offsets.clear();
        for (index, argument) in arguments.iter().enumerate() {
            update.offsets.push(update.bytes.len());
            // SAFETY: each argument is that many bytes.
            let bytes = unsafe { std::slice::from_raw_parts(argument.cast(), size_of(index)) };
            update.bytes.extend_from_slice(bytes);
        }
        let cost = update.cost();
        if self.updates.len() > known {
            self.round_bytes += cost;
        }
        if !self.needs_renewal {
            self.taken_bytes += cost;
            self.needs_renewal =
                self.taken_bytes > BUDGET_BYTES.max(BUDGET_ROUNDS * self.round_bytes);
        }
        Ok(())
    }

    /// # Safety
    /// As for `Graphs::replay`.
    pub unsafe fn replay(&mut self, context: &Context, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handles are live, and an executable whose slot is reached is idle.
        unsafe {
            for (native, slot) in self.replaced.extract_if(.., |(_, slot)| slot.is_reached()) {
                let _ = destroy(context, native);
                context.give_slot(slot);
            }
            if self.needs_renewal {
                self.renew(context, stream)?;
            }
            within!(context, call!(hipGraphLaunch(self.native, hipStream_t(stream.0))))
        }
    }

    /// After a failure nothing has changed.
    ///
    /// # Safety
    /// The stream is live, and behind all earlier replays.
    #[cold]
    unsafe fn renew(&mut self, context: &Context, stream: StreamHandle) -> Result<()> {
        // SAFETY: the graph is live, each update was valid for it, and nothing has used `fresh`.
        unsafe {
            let fresh = instantiate(context, self.graph)?;
            let applied = self.updates.values().try_for_each(|update| {
                let at = |&offset: &usize| update.bytes.as_ptr().add(offset).cast();
                let arguments: Vec<_> = update.offsets.iter().map(at).collect();
                let launch = (update.node, update.function, &update.shape);
                set_launch(context, fresh, launch, &arguments)
            });
            let marked = applied.and_then(|()| {
                let slot = context.take_slot(0)?;
                context.mark(&slot, stream).map(|()| slot)
            });
            let slot = marked.inspect_err(|_| _ = destroy(context, fresh))?;
            self.replaced.push((std::mem::replace(&mut self.native, fresh), slot));
        }
        (self.taken_bytes, self.needs_renewal) = (self.round_bytes, false);
        Ok(())
    }

    /// # Safety
    /// None of its replays is unfinished.
    pub unsafe fn destroy(self, context: &Context) -> Result<()> {
        // SAFETY: all are idle, and not used again.
        unsafe {
            for (native, slot) in self.replaced {
                let _ = destroy(context, native);
                context.give_slot(slot);
            }
            destroy(context, self.native)
        }
    }
}

/// # Safety
/// The graph is live.
unsafe fn instantiate(context: &Context, graph: hipGraph_t) -> Result<hipGraphExec_t> {
    let _alone = lock(&NODES);
    // SAFETY: the graph is live.
    let instantiate = || unsafe { within!(context, get!(hipGraphInstantiateWithFlags(graph, 0))) };
    let mut nodes = 0;
    if context.api.quirks.instantiation_recurses {
        // SAFETY: the graph is live, and without a list the call only counts.
        unsafe { within!(context, call!(hipGraphGetNodes(graph, null_mut(), &mut nodes))) }?;
    }
    if nodes <= SHALLOW_NODES {
        return instantiate();
    }
    let thread = std::thread::Builder::new()
        .name("polygpu-graph".into())
        .stack_size(BASE_STACK_BYTES + nodes * STACK_BYTES_PER_NODE);
    std::thread::scope(|scope| {
        let running = (thread.spawn_scoped(scope, instantiate))
            .map_err(|error| Error::io("start a thread to instantiate a long graph", error))?;
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// # Safety
/// The executable is live and idle, and not used again.
unsafe fn destroy(context: &Context, native: hipGraphExec_t) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { release!(context, hipGraphExecDestroy(native)) }
}

/// # Safety
/// As for `Graphs::update_launch`.
unsafe fn set_launch(
    context: &Context,
    native: hipGraphExec_t,
    (node, function, shape): (NodeHandle, FunctionHandle, &LaunchShape),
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
    let node = hipGraphNode_t(node.0);
    // SAFETY: the handles are live, and HIP copies the arguments byte by byte.
    unsafe { within!(context, call!(hipGraphExecKernelNodeSetParams(native, node, &parameters))) }
}
