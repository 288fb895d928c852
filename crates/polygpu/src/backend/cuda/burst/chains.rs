//! Short linear graphs, whose nodes are overwritten with the launches to send.
//!
//! On an H200 a node costs the host 0.3 µs if only its arguments change, and 1.7 µs if its kernel or
//! its dimensions do. So launches go to a chain that last held the same kernels, if there is one,
//! and else to the chain that has gone unused for longest. The chains differ in length. So the cuts
//! in a recurring sequence soon fall where they have fallen before, and from then on the chains fit.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::null_mut;

use polygpu_sys::cuda::*;
use smallvec::SmallVec;

use super::caller::epoch;
use super::sender::Outlet;
use crate::backend::cuda::context::Context;
use crate::backend::cuda::graphs::node_parameters;
use crate::backend::vendor::{call, get, release, within};
use crate::backend::{FunctionHandle, LaunchShape};
use crate::{Error, ErrorKind, Result};

/// Beyond this, the device runs a longer chain no faster.
const LONGEST: usize = 32;

/// How many chains there are of a length. Short runs between other calls come in most variety.
fn copies(length: usize) -> usize {
    match length {
        ..=6 => 4,
        7..=12 => 2,
        _ => 1,
    }
}

/// A launch with its own copy of the arguments.
#[derive(Clone, PartialEq)]
pub(super) struct Launch {
    /// A hash of the function and the shape.
    kind: u64,
    function: FunctionHandle,
    shape: LaunchShape,
    /// For each argument, how many words it has, and then those words.
    words: SmallVec<[u64; 20]>,
}

impl Launch {
    #[inline]
    pub fn new<'a>(
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: impl IntoIterator<Item = &'a [u8]>,
    ) -> Self {
        let mut words = SmallVec::new();
        for bytes in arguments {
            words.push(bytes.len().div_ceil(size_of::<u64>()) as u64);
            words.extend(bytes.chunks(size_of::<u64>()).map(|bytes| {
                let mut word = [0; size_of::<u64>()];
                word[..bytes.len()].copy_from_slice(bytes);
                u64::from_ne_bytes(word)
            }));
        }
        let sizes = shape.grid.into_iter().chain(shape.block).chain([shape.shared_bytes]);
        let mix = |hash: u64, size| hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ u64::from(size);
        Self { kind: sizes.fold(function.0.addr() as u64, mix), function, shape: *shape, words }
    }

    fn arguments(&self) -> SmallVec<[*const c_void; 24]> {
        let (mut pointers, mut rest) = (SmallVec::new(), &self.words[..]);
        while let [len, after @ ..] = rest {
            pointers.push(after.as_ptr().cast());
            rest = &after[*len as usize..];
        }
        pointers
    }

    /// Runs `then` on the launch as a node takes it.
    fn with_parameters<T>(&self, then: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS_v2) -> T) -> T {
        then(&node_parameters(self.function, &self.shape, &self.arguments()))
    }
}

struct Chain {
    /// `None` once it has had to be destroyed.
    executable: Option<CUgraphExec>,
    nodes: Vec<CUgraphNode>,
    /// What each node holds.
    launches: Vec<Launch>,
    /// The [`Chains::uses`] at its latest use, or 0 if it holds only idle launches.
    used: u64,
}

/// The chains of one sender.
pub(super) struct Chains {
    context: Context,
    /// What a node holds at first.
    idle: Launch,
    /// The graphs that own the nodes.
    graphs: Vec<CUgraph>,
    /// Shortest first.
    chains: Vec<Chain>,
    uses: u64,
    /// Recorded after each chain.
    event: CUevent,
    /// The [`epoch`] when the chains were last cleared.
    epoch: u64,
    /// The launches to send next, and the chain for them.
    taken: Vec<Launch>,
    chosen: Option<usize>,
}

impl Chains {
    pub fn are_supported(functions: &Functions) -> bool {
        let needed = [
            "cuGraphCreate",
            "cuGraphAddKernelNode",
            "cuGraphInstantiateWithFlags",
            "cuGraphExecKernelNodeSetParams",
            "cuGraphLaunch",
            "cuGraphExecDestroy",
            "cuGraphDestroy",
        ];
        !functions.missing().any(|function| needed.contains(&function.name))
    }

    /// `context` outlives the result, and so does the kernel of `idle`.
    pub fn new(context: &Context, idle: Launch) -> Result<Self> {
        let mut this = Self {
            // SAFETY: the output is a local.
            event: unsafe { within!(context, get!(cuEventCreate(CU_EVENT_DISABLE_TIMING))) }?,
            context: context.alias(),
            idle,
            graphs: Vec::new(),
            chains: Vec::new(),
            uses: 0,
            epoch: epoch(),
            taken: Vec::with_capacity(LONGEST),
            chosen: None,
        };
        let _current = context.enter()?;
        (2..=LONGEST).try_for_each(|length| this.add(length))?;
        Ok(this)
    }

    /// Makes the chains of one length, with the context current.
    fn add(&mut self, length: usize) -> Result<()> {
        let (api, mut nodes) = (self.context.api, Vec::<CUgraphNode>::new());
        // SAFETY: the outputs are locals, the kernel is live, and the driver copies its arguments.
        unsafe {
            let graph = get!(api, cuGraphCreate(0))?;
            self.graphs.push(graph);
            for index in 0..length {
                let previous = &nodes[index.saturating_sub(1)..];
                let list = if previous.is_empty() { std::ptr::null() } else { previous.as_ptr() };
                let add = |it: &_| get!(api, cuGraphAddKernelNode(graph, list, previous.len(), it));
                nodes.push(self.idle.with_parameters(add)?);
            }
            for _ in 0..copies(length) {
                let executable = Some(get!(api, cuGraphInstantiateWithFlags(graph, 0))?);
                let (nodes, launches) = (nodes.clone(), vec![self.idle.clone(); length]);
                self.chains.push(Chain { executable, nodes, launches, used: 0 });
            }
        }
        Ok(())
    }

    /// Puts the idle launch back into every node. A chain that refuses, as in a dead context, goes.
    pub fn clear(&mut self) {
        self.epoch = epoch();
        let current = self.context.enter();
        for chain in self.chains.iter_mut().filter(|chain| chain.used > 0) {
            let idle = std::iter::repeat(&self.idle);
            match current.is_ok() && chain.overwrite(&self.context, idle).is_ok() {
                true => chain.used = 0,
                false => chain.destroy(&self.context),
            }
        }
    }

    /// The chain for some of the first `count` launches of `queue`, or with `is_last` for them all.
    fn choose(&self, queue: &VecDeque<(u64, Launch)>, is_last: bool) -> Option<usize> {
        let count = queue.len().min(LONGEST);
        let shortest = if is_last && count == queue.len() { count } else { count / 2 + 1 };
        let first_of = |length| self.chains.partition_point(|chain| chain.nodes.len() < length);
        let candidates = first_of(shortest)..first_of(count + 1);
        // A few changed nodes, such as a grid that grows with each step, do not spoil a chain.
        let fits = |&index: &usize| {
            let held = &self.chains[index].launches;
            let mut changed = held.iter().zip(queue).filter(|(old, (_, new))| old.kind != new.kind);
            changed.nth(held.len() / 8).is_none()
        };
        let unused_for_longest = || candidates.clone().rev().min_by_key(|&it| self.chains[it].used);
        candidates.clone().rev().find(fits).or_else(unused_for_longest)
    }

    fn send_taken(&mut self, stream: CUstream) -> Result<()> {
        if self.epoch != epoch() {
            self.clear();
        }
        let (api, _current) = (self.context.api, self.context.enter()?);
        if let Some(chain) = self.chosen.map(|index| &mut self.chains[index]) {
            if self.uses == 0 {
                log::debug!("launches go to the driver in bursts");
            }
            self.uses += 1;
            chain.used = self.uses;
            // SAFETY: the handles are live, and so is all that the launches use.
            let launch = |executable| unsafe { call!(api, cuGraphLaunch(executable, stream)) };
            // Some kernels cannot take another's place in a node, such as one that launches kernels.
            match chain.overwrite(&self.context, &self.taken).and_then(launch) {
                // SAFETY: the handles are live.
                Ok(()) => return unsafe { call!(api, cuEventRecord(self.event, stream)) },
                Err(error) => log::debug!("a burst goes one launch at a time: {error}"),
            }
        }
        self.taken.iter().try_for_each(|launch| {
            // SAFETY: the handles are live, and the launch has a value for each parameter.
            unsafe {
                self.context.launch_now(stream, launch.function, &launch.shape, &launch.arguments())
            }
        })
    }
}

impl Chain {
    /// Earlier launches of the executable keep what they had. The context is current.
    fn overwrite<'a>(
        &mut self,
        context: &Context,
        launches: impl IntoIterator<Item = &'a Launch>,
    ) -> Result<CUgraphExec> {
        let executable = self.executable.ok_or_else(|| Error::invalid("the chain is destroyed"))?;
        for ((&node, old), new) in self.nodes.iter().zip(&mut self.launches).zip(launches) {
            if old != new {
                // After a failure, the node equals no launch.
                old.function = FunctionHandle(null_mut());
                // SAFETY: the handles are live, and the driver copies the arguments.
                new.with_parameters(|it| unsafe {
                    call!(context.api, cuGraphExecKernelNodeSetParams(executable, node, it))
                })?;
                old.clone_from(new);
            }
        }
        Ok(executable)
    }

    fn destroy(&mut self, context: &Context) {
        if let Some(executable) = self.executable.take() {
            // SAFETY: it is not used again, and the driver lets a launch of it finish.
            let _ = unsafe { release!(context, cuGraphExecDestroy(executable)) };
        }
    }
}

impl Outlet for Chains {
    type Launch = Launch;
    const LONGEST: usize = LONGEST;

    fn take(&mut self, queue: &mut VecDeque<(u64, Launch)>, is_last: bool) {
        self.chosen = self.choose(queue, is_last);
        let count = self.chosen.map_or(1, |index| self.chains[index].nodes.len());
        self.taken.clear();
        self.taken.extend(queue.drain(..count).map(|(_, launch)| launch));
    }

    fn send(&mut self, stream: usize) -> Result<()> {
        self.send_taken(CUstream(std::ptr::without_provenance_mut(stream))).map_err(lost)
    }

    fn has_finished(&self) -> bool {
        // SAFETY: the event is live. One that was never recorded counts as finished.
        unsafe { within!(self.context, status!(cuEventQuery(self.event))) }
            .is_ok_and(|status| status == CUDA_SUCCESS)
    }
}

/// Later work would take the results of a launch that never ran, so the context cannot go on.
fn lost(error: Error) -> Error {
    if error.kind() == ErrorKind::DeviceFault {
        return error;
    }
    (error.with_kind(ErrorKind::DeviceFault))
        .context("the driver refused a launch after its call had returned")
        .with_advice("POLYGPU_BURSTS=0 makes each launch within its own call")
}

impl Drop for Chains {
    fn drop(&mut self) {
        self.chains.iter_mut().for_each(|chain| chain.destroy(&self.context));
        // SAFETY: the handles are not used again.
        unsafe {
            for &graph in &self.graphs {
                let _ = release!(self.context, cuGraphDestroy(graph));
            }
            let _ = release!(self.context, cuEventDestroy(self.event));
        }
    }
}
