//! The [chains](super::chain) of one sender, and choosing among them.
//!
//! Launches go to a chain that last held the same kernels, if there is one, and else to the chain
//! that has gone unused for longest. The chains differ in length. So the cuts in a recurring sequence
//! soon fall where they have fallen before, and from then on the chains fit.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use polygpu_sys::cuda::*;

use super::caller::epoch;
use super::chain::Chain;
use super::launch::Launch;
use super::sender::Outlet;
use crate::backend::cuda::context::Context;
use crate::backend::vendor::{call, release, within};
use crate::{Error, ErrorKind, Result};

/// Tailoring a chain takes up to 0.1 ms of a wait's time, so no more are done at once.
const MOST_TAILORED_AT_ONCE: usize = 2;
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

/// The chains of one sender.
pub(super) struct Chains {
    context: Context,
    /// What a node holds at first.
    idle: Launch,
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
    /// It is set when a chain comes to want tailoring.
    wants_idle_time: Arc<AtomicBool>,
}

impl Chains {
    pub fn are_supported(functions: &Functions) -> bool {
        let needed = [
            "cuGraphCreate",
            "cuGraphAddKernelNode",
            "cuGraphInstantiateWithFlags",
            "cuGraphExecKernelNodeSetParams",
            "cuGraphUpload",
            "cuGraphLaunch",
            "cuGraphExecDestroy",
            "cuGraphDestroy",
        ];
        !functions.missing().any(|function| needed.contains(&function.name))
    }

    /// `context` outlives the result, and so does the kernel of `idle`.
    pub fn new(context: &Context, idle: Launch, wants_idle_time: Arc<AtomicBool>) -> Result<Self> {
        let mut this = Self {
            // SAFETY: the output is a local.
            event: unsafe { within!(context, get!(cuEventCreate(CU_EVENT_DISABLE_TIMING))) }?,
            context: context.alias(),
            idle,
            chains: Vec::new(),
            uses: 0,
            epoch: epoch(),
            taken: Vec::with_capacity(LONGEST),
            chosen: None,
            wants_idle_time,
        };
        let _current = context.enter()?;
        for length in (2..=LONGEST).flat_map(|length| repeat_n(length, copies(length))) {
            this.chains.push(Chain::new(context, repeat_n(&this.idle, length))?);
        }
        Ok(this)
    }

    /// Puts the idle launch back into every node. A chain that refuses, as in a dead context, goes.
    fn clear(&mut self) {
        self.epoch = epoch();
        let current = self.context.enter();
        for chain in self.chains.iter_mut().filter(|chain| chain.used > 0) {
            if current.is_err() || chain.clear(&self.context, &self.idle).is_err() {
                chain.destroy(&self.context);
            }
        }
    }

    /// Leaves none of the program's kernels in any graph. It may wait for the whole device.
    pub fn reset(&mut self) {
        let current = self.context.enter();
        for chain in self.chains.iter_mut().filter(|chain| chain.is_tailored) {
            chain.destroy(&self.context);
            if current.is_ok()
                && let Ok(new) = Chain::new(&self.context, repeat_n(&self.idle, chain.len()))
            {
                *chain = new;
            }
        }
        drop(current);
        self.clear();
    }

    /// Tailors some of the chains that want it. It may wait for the whole device.
    pub fn tailor(&mut self) {
        let Ok(_current) = self.context.enter() else { return };
        let wanting = self.chains.iter_mut().filter(|it| it.wants_tailoring());
        for chain in wanting.take(MOST_TAILORED_AT_ONCE) {
            if let Err(error) = chain.tailor(&self.context) {
                log::debug!("a chain stays as it is: {error}");
            }
        }
    }

    /// The chain for some of the first `count` launches of `queue`, or with `is_last` for them all.
    fn choose(&self, queue: &VecDeque<(u64, Launch)>, is_last: bool) -> Option<usize> {
        let count = queue.len().min(LONGEST);
        let shortest = if is_last && count == queue.len() { count } else { count / 2 + 1 };
        let first_of = |length| self.chains.partition_point(|chain| chain.len() < length);
        let candidates = first_of(shortest)..first_of(count + 1);
        let fits = |&index: &usize| self.chains[index].fits(queue.iter().map(|(_, it)| it));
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
            // SAFETY: the stream is live, and so is all that the launches use.
            let sent = unsafe { chain.send(&self.context, stream, &self.taken) };
            if chain.wants_tailoring() {
                self.wants_idle_time.store(true, Relaxed);
            }
            // Some kernels cannot take another's place in a node, such as one that launches kernels.
            match sent {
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

impl Outlet for Chains {
    type Launch = Launch;
    const LONGEST: usize = LONGEST;

    fn take(&mut self, queue: &mut VecDeque<(u64, Launch)>, is_last: bool) {
        self.chosen = self.choose(queue, is_last);
        let count = self.chosen.map_or(1, |index| self.chains[index].len());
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
        // SAFETY: the event is not used again.
        let _ = unsafe { release!(self.context, cuEventDestroy(self.event)) };
    }
}
