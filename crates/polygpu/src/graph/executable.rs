//! Replaying a graph, and changing its launches.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::recording::Recording;
use super::uses::{Claims, ReplayUses, Uses, claims};
use super::{Graph, LaunchToken};
use crate::alloc::{Demand, Owners};
use crate::backend::{DriverContext, ExecutableHandle, MemoryKind};
use crate::kernel::{AcceptsAll, Launch};
use crate::memory::Token;
use crate::order::{Label, OnDrop, Recurring};
use crate::runtime::Context;
use crate::stream::Stream;
use crate::{Error, ErrorKind, Result};

/// A graph that is ready for [`Stream::replay`].
///
/// It keeps its buffers and modules alive, and may be dropped while a replay is in flight.
///
/// Its replays run one after another, so instantiate twice for two that overlap. Queuing one on the same
/// stream as the last takes time only for the buffers that other work has used in between.
///
/// HIP's destruction of an executable waits for all running kernels, so it is put off until the device
/// is idle, or until `Context::trim`. Its buffers go back at once. Beside a stream that is never idle,
/// update an executable instead of making new ones. After some thousands of updates on HIP, one replay
/// also instantiates the graph again.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let stream = context.stream()?;
/// let mut x = stream.zeros::<u32>(2)?;
/// let executable = context.capture(|capture| capture.fill(&mut x, 7))?.0.instantiate()?;
/// assert_eq!(stream.download(&x)?, [0, 0]); // nothing has run yet
/// // SAFETY: the graph has no kernel.
/// unsafe { stream.replay(&executable)? };
/// assert_eq!(stream.download(&x)?, [7, 7]);
/// # Ok::<(), polygpu::Error>(())
/// ```
pub struct Executable {
    handle: ExecutableHandle,
    /// What a fault's error calls its replays.
    label: Label,
    turn: Token,
    uses: Arc<Uses>,
    replays: Recurring,
    /// What the launches that have been updated use now, by their numbers.
    updated: FxHashMap<usize, Claims>,
    recording: Arc<Recording>,
}

impl Graph {
    /// Prepares it for replay. Each executable starts as captured, and is changed on its own.
    ///
    /// CUDA waits for all running kernels here when its memory for graphs is used up: at once for 10,000
    /// nodes, or at about the 33rd graph of 32 nodes. So make graphs at start-up, and not while a kernel
    /// waits for the host.
    pub fn instantiate(&self) -> Result<Executable> {
        let (context, graph) = (self.context(), &self.recording.native);
        let handle = context.allocator().with_memory(Demand::Unknown, Owners::Drop, || {
            // SAFETY: the graph is live.
            graph.call(|driver, graph| unsafe { driver.instantiate(graph) })
        })?;
        // SAFETY: this is dropped only after the last replay has finished.
        let destroy = OnDrop::new(context.native(), move |driver| unsafe {
            driver.destroy_executable(handle)
        });
        let code: Vec<_> = self.recording.launches.functions().map(|it| it.module.code()).collect();
        let code = context.allocator().upstream.defer((MemoryKind::Device, 0), code);
        // It destroys the native executable after the last replay, and keeps the modules until then.
        let cost = context.allocator().upstream.unmapping;
        let turn = Token::of_object(context, cost, (destroy, graph.clone(), code));
        Ok(Executable {
            handle,
            label: context.native().launch_log.label(describe(&self.recording)),
            turn,
            uses: self.uses.clone(),
            replays: Recurring::default(),
            updated: FxHashMap::default(),
            recording: self.recording.clone(),
        })
    }
}

impl Executable {
    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.recording.context
    }

    /// Gives the launch of `token` new dimensions and arguments. Replays already queued keep the old.
    ///
    /// The grid must not be empty, and the attributes must be the captured ones. A buffer that no
    /// node uses any more is let go. After an error, the launch is as it was.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`]. The graph's edges stay as captured, so the launch must not come
    /// to share a buffer with a node of another branch, unless both only read it.
    #[inline]
    pub unsafe fn update<P: AcceptsAll<A>, A>(
        &mut self,
        token: &LaunchToken<P>,
        launch: Launch,
        mut arguments: A,
    ) -> Result<()> {
        let recording = &*self.recording;
        if token.capture != recording.identity {
            return Err(Error::invalid("the token is of another graph"));
        }
        let (node, function) = (token.node, token.kernel.function.handle);
        P::bind(&mut arguments, |bound| {
            let shape = token.kernel.resolve_node(&launch, bound)?;
            if shape.attributes != token.attributes {
                return Err(Error::new(
                    ErrorKind::InvalidLaunch,
                    "an update must ask for the attributes that the launch was captured with",
                ));
            }
            recording.context.admit(bound.accesses())?;
            token.outputs.expect_among(bound.accesses())?;
            recording.results.expect_allocated(bound.accesses(), token.index)?;
            // SAFETY: the node is this graph's launch of that function, and the rest is checked.
            recording.native.call(|driver, _| unsafe {
                if let Some(checking) = driver.checking() {
                    let launch = bound.declare(function, &shape);
                    return checking.update_launch(self.handle, node, launch);
                }
                driver.update_launch(
                    self.handle,
                    node,
                    function,
                    &shape,
                    bound.pointers,
                    &|index| bound.arguments[index].as_bytes().len(),
                )
            })?;
            let old = self.updated.entry(token.index).or_insert_with(|| token.claims.clone());
            let new = claims(bound.accesses());
            if *old != new || !token.overwrites.hold_for(bound.accesses()) {
                // In this order, so that no allocation is let go that the new launch has too.
                let nodes = Arc::make_mut(&mut self.uses);
                nodes.add(bound.accesses());
                let uses = ReplayUses { turn: self.turn.exclusive(), nodes };
                old.iter().chain(&new).for_each(|claim| self.replays.forget(&uses, claim.root));
                nodes.remove(old);
                nodes.forget_first_uses(old.iter().chain(&new));
                *old = new;
            }
            Ok(())
        })
    }
}

impl Stream {
    /// Queues all the work of `executable`, after the work that its buffers depend on, and after
    /// its earlier replays. It is refused while one of its buffers is asleep, or is another graph's
    /// result that has been [overwritten](super::GraphPool). It is also refused if it would overwrite
    /// state that a kernel has put in a buffer [from its capture](super::Capture).
    ///
    /// # Safety
    ///
    /// What [`launch`](Self::launch) asks must hold for each of its launches, with what the buffers
    /// hold now. No part of a [`GrowableBuffer`](crate::GrowableBuffer) that it uses has been
    /// shrunk away.
    #[inline]
    pub unsafe fn replay(&self, executable: &Executable) -> Result<()> {
        self.context().expect_own(executable.context(), "the graph")?;
        let timeline = self.timeline()?;
        executable.uses.expect_results()?;
        self.fence_results()?;
        // SAFETY: the memory is tracked, and so is the executable's turn, which keeps it until the
        // replay has ended. Whoever has the turn holds its stream's lock, which the next claimant
        // needs for an event. So the driver never gets one executable from two threads at once.
        let replay = |driver: &dyn DriverContext, stream| unsafe {
            driver.replay(stream, executable.handle)
        };
        let uses = ReplayUses { turn: executable.turn.exclusive(), nodes: &executable.uses };
        let number =
            self.context().allocator().with_memory(Demand::Incidental, Owners::Keep, || {
                executable.replays.submit(timeline, &uses, replay)
            })?;
        timeline.note_launch(executable.label, number);
        executable.recording.results.note_replayed();
        Ok(())
    }
}

/// Names a graph by its first kernels.
fn describe(recording: &Recording) -> String {
    const MOST: usize = 16;
    let mut names = Vec::new();
    for name in recording.launches.functions().map(|function| &*function.name) {
        if names.len() <= MOST && !names.contains(&name) {
            names.push(name);
        }
    }
    match names.len() {
        0 => "a graph".into(),
        1..=MOST => format!("a graph (`{}`)", names.join("`, `")),
        _ => format!("a graph (`{}` and more)", names[..MOST].join("`, `")),
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable")
            .field("device", self.context().device())
            .finish_non_exhaustive()
    }
}
