//! Recording a graph from the calls of a stream.
//!
//! A capture belongs to the context, and runs on private native streams in relaxed mode. So no fence of
//! other work gets into it, and a failure spoils no stream of the user's.

use std::fmt;
use std::ops::Deref;

use super::launches::Position;
use super::recorder::{Branch, Identity, Session};
use super::results::RecycledOutputs;
use super::uses::{Claims, Overwrites, claims};
use super::{CaptureOptions, Graph};
use crate::backend::{Attributes, NodeHandle};
use crate::kernel::{AcceptsAll, Kernel, Launch};
use crate::runtime::Context;
use crate::stream::Stream;
use crate::{Capabilities, Error, ErrorKind, Result};

/// A [`Stream`] whose work goes into a graph, and does not run.
///
/// Code written for a stream takes it unchanged. It records launches, copies and fills, and:
///
/// - **Uploads.** The graph keeps the bytes, and each replay writes them.
/// - **Allocations.** The graph keeps the memory. Once such a buffer is dropped, a later one of the
///   same capture may get its memory. If that one leaves the capture, it can only carry a result:
///   using it before a replay is refused, and so is a copy or a fill into it. If a kernel writes
///   it, the next replay is refused, unless the graph [never reads](CaptureOptions::writes_before_reading)
///   what it held.
///
/// Whatever waits is refused with
/// [`InvalidState`](crate::ErrorKind::InvalidState), and the capture goes on: downloads,
/// synchronizing, events, signals, replays and batches of uploads.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let mut out = context.stream()?.alloc::<i32>(2)?;
/// let (graph, ()) = context.capture(|capture| {
///     let temporary = capture.upload(&[1, 2])?; // any call of a stream
///     capture.copy(&temporary, &mut out)
/// })?;
/// assert!(!graph.nodes()?.is_empty());
/// # Ok::<(), polygpu::Error>(())
/// ```
pub struct Capture {
    stream: Stream,
    branch: Branch,
    /// A fork has none.
    session: Option<Session>,
}

/// One launch of a graph, for [`Executable::update`](super::Executable::update).
pub struct LaunchToken<P> {
    pub(super) capture: Identity,
    /// Its number among the capture's launches.
    pub(super) index: usize,
    pub(super) node: NodeHandle,
    /// As they were captured.
    pub(super) attributes: Attributes,
    pub(super) claims: Claims,
    pub(super) overwrites: Overwrites,
    pub(super) outputs: RecycledOutputs,
    pub(super) kernel: Kernel<P>,
}

impl Context {
    /// Records the work that `record` puts on its [`Capture`], and gives the graph with what
    /// `record` returned. See the [module](crate::graph) for an example.
    ///
    /// All other streams work as usual meanwhile, on this thread too. An error or a panic in
    /// `record` discards the capture and harms nothing else.
    pub fn capture<R>(&self, record: impl FnOnce(&Capture) -> Result<R>) -> Result<(Graph, R)> {
        self.capture_with(&CaptureOptions::new(), record)
    }

    /// [`capture`](Self::capture), with [inferred edges](CaptureOptions::infer_edges) or a
    /// [pool](CaptureOptions::pool), or for a closure that fails with an error of your own.
    ///
    /// ```
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let (context, options) = (polygpu::Context::gpu_or_host()?, Default::default());
    /// let (graph, zeros) = context.capture_with(&options, |capture| {
    ///     Ok::<_, Box<dyn std::error::Error>>(capture.zeros::<f32>("16".parse()?)?)
    /// })?;
    /// # Ok(()) }
    /// ```
    pub fn capture_with<R, E: From<Error>>(
        &self,
        options: &CaptureOptions,
        record: impl FnOnce(&Capture) -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        let capture = self.begin_capture(options)?;
        let returned = record(&capture)?;
        Ok((capture.end()?, returned))
    }

    /// Starts a capture that lasts until [`Capture::end`], for work that does not fit in a closure.
    /// Dropping it instead discards what it has recorded.
    ///
    /// ```
    /// let context = polygpu::Context::gpu_or_host()?;
    /// let mut x = context.stream()?.alloc::<u32>(8)?;
    /// let capture = context.begin_capture(&Default::default())?;
    /// capture.fill(&mut x, 7)?;
    /// let executable = capture.end()?.instantiate()?;
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    pub fn begin_capture(&self, options: &CaptureOptions) -> Result<Capture> {
        self.device().require(Capabilities::GRAPHS)?;
        let (session, (stream, branch)) = Session::begin(self, options)?;
        Ok(Capture { stream, branch, session: Some(session) })
    }
}

impl Capture {
    /// Ends the capture that [`Context::begin_capture`] started, on any thread, and gives its graph.
    /// Its forks, and clones of its stream, refuse all work from then on.
    pub fn end(self) -> Result<Graph> {
        let session = self.session.ok_or_else(|| {
            Error::invalid("a fork cannot end its capture")
                .with_advice("call `end` on what `begin_capture` returned")
        })?;
        session.end()
    }

    /// Another stream of the same capture, which starts behind this one's work so far.
    ///
    /// From there the two overlap, except where they touch the same buffer and one writes.
    /// The capture's end joins them all.
    ///
    /// Each new fork costs one edge for every branch that is open in its parent, so make a fork once and
    /// use it again. On HIP, branches never overlap.
    pub fn fork(&self) -> Result<Capture> {
        self.branch.fork().map(|(stream, branch)| Self { stream, branch, session: None })
    }

    /// Puts this stream's later work behind what `other` has so far.
    ///
    /// Buffers are ordered without this. It is for dependencies that polygpu cannot see.
    pub fn wait_for(&self, other: &Capture) -> Result<()> {
        self.branch.wait_for(&other.branch)
    }

    /// Puts this stream's later work behind all that it has so far.
    ///
    /// That is so anyway unless the edges are [inferred](CaptureOptions::infer_edges). Then this is for
    /// dependencies that polygpu cannot see.
    pub fn barrier(&self) -> Result<()> {
        self.wait_for(self)
    }

    /// [`Stream::launch`], with a token through which the launch can be changed between replays.
    /// The grid must not be empty.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`].
    pub unsafe fn launch_with_token<P: AcceptsAll<A>, A>(
        &self,
        kernel: &Kernel<P>,
        launch: Launch,
        mut arguments: A,
    ) -> Result<LaunchToken<P>> {
        self.context().expect_own(kernel.module().context(), "the kernel")?;
        P::bind(&mut arguments, |bound| {
            let shape = kernel.resolve_node(&launch, bound)?;
            // SAFETY: the context, the shape and the arguments have just been checked.
            let recorded =
                unsafe { self.branch.record_launch(&kernel.function, &shape, bound, true) }?;
            let (index, Position::At(node)) = recorded else {
                return Err(Error::new(
                    ErrorKind::Driver,
                    "the driver named no node for this launch",
                ));
            };
            Ok(LaunchToken {
                capture: self.branch.identity(),
                index,
                node,
                attributes: shape.attributes,
                claims: claims(bound.accesses()),
                overwrites: Overwrites::of(bound.accesses()),
                outputs: RecycledOutputs::of(bound.accesses()),
                kernel: kernel.clone(),
            })
        })
    }
}

impl Deref for Capture {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture").field("device", self.context().device()).finish_non_exhaustive()
    }
}

impl<P> Clone for LaunchToken<P> {
    fn clone(&self) -> Self {
        Self {
            capture: self.capture.clone(),
            claims: self.claims.clone(),
            overwrites: self.overwrites.clone(),
            outputs: self.outputs.clone(),
            kernel: self.kernel.clone(),
            ..*self
        }
    }
}

impl<P> fmt::Debug for LaunchToken<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LaunchToken({} of {})", self.index, self.kernel.name())
    }
}
