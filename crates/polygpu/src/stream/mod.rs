//! Streams and events.

mod alloc;
mod event;
mod future;
mod host_waits;
mod launch;
mod position;
mod recorder;
mod staging;
mod waiting;
mod watcher;

use std::fmt;
use std::sync::Arc;

pub use event::Event;
pub use future::Completion;
pub(crate) use recorder::{Enqueue, Recorder};
use staging::DriverStaging;

use crate::alloc::{Demand, Owners};
use crate::backend::{DriverContext, Priority, StreamHandle};
use crate::memory::Access;
use crate::order::{StreamSet, Timeline, Use};
use crate::runtime::Context;
use crate::{Error, Result, StateReason, process};

/// A queue of device work that runs in order. Clones share it.
///
/// Work on different streams overlaps, except where it touches the same buffer and one side
/// writes: then the later call waits for the earlier one, on the device and by itself.
/// Dropping a stream does not cancel its work, and does not wait for it.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let (first, second) = (context.stream()?, context.stream()?);
/// let mut buffer = first.zeros::<u32>(4)?;
/// second.fill(&mut buffer, 7)?; // waits for the zeroing
/// assert_eq!(first.download(&buffer)?, [7; 4]); // waits for the fill
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    timeline: Arc<Timeline>,
    /// After `timeline`, so that the set can have the last hold on that.
    _membership: Option<Membership>,
    /// Set if its work goes into a graph. The capture then owns the timeline, which stays empty.
    recorder: Option<Box<dyn Recorder>>,
    priority: Priority,
    driver_staging: DriverStaging,
    last_bare_launch: host_waits::LastBareLaunch,
    context: Context,
}

impl Context {
    /// A new stream. It does not synchronize with the vendor's default stream.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with_priority(Priority::Normal)
    }

    /// A new stream whose work is scheduled ahead of, or behind, that of others.
    ///
    /// The priority is a hint that changes no result. It has an effect on devices with
    /// [`Capabilities::STREAM_PRIORITIES`](crate::Capabilities::STREAM_PRIORITIES).
    pub fn stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        Ok(Stream::new(
            self,
            self.allocator()
                .with_memory(Demand::Incidental, Owners::Keep, || self.streams().open(priority))?,
            priority,
        ))
    }
}

impl Stream {
    pub(crate) fn new(context: &Context, timeline: Arc<Timeline>, priority: Priority) -> Self {
        Self::build(context, timeline, priority, None)
    }

    fn build(
        context: &Context,
        timeline: Arc<Timeline>,
        priority: Priority,
        recorder: Option<Box<dyn Recorder>>,
    ) -> Self {
        let (driver_staging, last_bare_launch) = Default::default();
        let membership = || Membership(context.streams().clone(), timeline.progress().id());
        let (_membership, context) = (recorder.is_none().then(membership), context.clone());
        Self(Arc::new(Shared {
            timeline,
            _membership,
            recorder,
            priority,
            driver_staging,
            last_bare_launch,
            context,
        }))
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The priority that it was created with. A borrowed stream counts as normal.
    pub fn priority(&self) -> Priority {
        self.0.priority
    }

    /// Whether all its work has finished. It does not wait.
    pub fn is_idle(&self) -> Result<bool> {
        if self.timeline()?.is_idle()? { self.conclude_wait().map(|()| true) } else { Ok(false) }
    }

    pub(crate) fn driver_staging(&self) -> &DriverStaging {
        &self.0.driver_staging
    }

    /// Fails on a stream that is capturing, which takes only what goes through `submit`.
    #[inline]
    pub(crate) fn timeline(&self) -> Result<&Arc<Timeline>> {
        match self.recorder() {
            None => Ok(&self.0.timeline),
            Some(recorder) => Err(not_capturable(recorder)),
        }
    }

    /// The timeline that its allocations are first used on.
    #[inline]
    pub(crate) fn home(&self) -> &Arc<Timeline> {
        &self.0.timeline
    }

    #[inline]
    pub(crate) fn recorder(&self) -> Option<&dyn Recorder> {
        self.0.recorder.as_deref()
    }

    /// A handle to the same native stream, which is capturing, whose work goes to `recorder`.
    pub(crate) fn recorded_by(&self, recorder: impl Recorder + 'static) -> Self {
        let Shared { timeline, priority, context, .. } = &*self.0;
        Self::build(context, timeline.clone(), *priority, Some(Box::new(recorder)))
    }

    /// Fails unless this stream may touch the memory of `accesses`.
    #[inline]
    pub(crate) fn admit<'a>(&self, accesses: impl IntoIterator<Item = Access<'a>>) -> Result<()> {
        accesses.into_iter().try_for_each(|access| {
            self.context().admit([access])?;
            if self.recorder().is_none() { access.admit_outside_graphs() } else { Ok(()) }
        })
    }

    /// Queues one operation, in order with the other uses of the memory of `accesses`.
    /// `enqueue` must not wait for the device.
    #[inline]
    pub(crate) fn submit<'a>(
        &self,
        accesses: impl IntoIterator<Item = Access<'a>, IntoIter: Clone> + Clone,
        enqueue: impl Fn(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<u64> {
        self.admit(accesses.clone())?;
        match self.recorder() {
            None => self.submit_admitted(accesses.into_iter().map(Access::tracked), enqueue),
            Some(recorder) => record(recorder, accesses, &enqueue).map(|()| 0),
        }
    }

    /// The same, for a stream that is not capturing and may touch all that memory.
    #[inline(always)]
    pub(crate) fn submit_admitted<'a>(
        &self,
        uses: impl Iterator<Item = Use<'a>> + Clone,
        enqueue: impl Fn(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<u64> {
        self.context().allocator().with_memory(Demand::Incidental, Owners::Keep, || {
            self.0.timeline.submit(uses.clone(), &enqueue)
        })
    }
}

/// Out of line, so that streams that run their work carry none of its code.
#[inline(never)]
fn record<'a>(
    recorder: &dyn Recorder,
    accesses: impl IntoIterator<Item = Access<'a>>,
    enqueue: Enqueue<'_>,
) -> Result<()> {
    recorder.submit(&Vec::from_iter(accesses), enqueue)
}

#[cold]
fn not_capturable(recorder: &dyn Recorder) -> Error {
    if let Err(ended) = recorder.expect_open() {
        return ended;
    }
    Error::invalid_state(StateReason::Capturing, "this call cannot be part of a graph, and the stream is a capture's")
        .with_advice("a capture takes launches, copies, fills, uploads and allocations; use another stream for the rest")
}

/// Tells the context's set of streams when the user has let go of one.
struct Membership(Arc<StreamSet>, usize);

impl Drop for Membership {
    fn drop(&mut self) {
        if process::is_live() {
            self.0.note_dropped(self.1);
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("device", self.context().device())
            .field("priority", &self.priority())
            .finish()
    }
}
