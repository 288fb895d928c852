//! Points in a stream's work.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use super::position::Work;
use crate::alloc::{Demand, Owners};
use crate::backend::EventKind;
use crate::order::Fence;
use crate::runtime::Context;
use crate::{Error, Result};

/// A point in a stream's work, reached when all that was queued before it has finished.
///
/// An event is recorded once, when it is made. Making one is cheap: the native events are reused.
/// It keeps its stream alive, because HIP reads the stream to answer for it.
///
/// ```
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let start = stream.record_timed()?;
/// let zeros = stream.zeros::<f32>(1 << 20)?;
/// println!("took {:?}", stream.record_timed()?.elapsed_since(&start)?);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Event {
    pub(super) fence: Arc<Fence>,
    pub(super) work: Work,
}

impl Stream {
    /// An event behind the work queued so far.
    ///
    /// To keep launches cheap, polygpu marks a stream's progress only where something may need to wait
    /// for it. So a download, a host guard or another stream that waits for a write may also wait for
    /// kernels that the writer's stream has queued since. This call straight after the write ends the
    /// wait there.
    ///
    /// Such a wait never covers later work that the host could hold up, since a mark goes before all such
    /// work: a wait for a signal, a replay, a closure on the CPU, and a launch that is given an
    /// `Unordered` buffer or a plain address. Once a kernel may know a signal's address, a mark goes
    /// before every launch.
    pub fn record(&self) -> Result<Event> {
        self.record_kind(EventKind::Ordering)
    }

    /// An event that also notes the time, for [`Event::elapsed_since`].
    pub fn record_timed(&self) -> Result<Event> {
        self.record_kind(EventKind::Timing)
    }

    fn record_kind(&self, kind: EventKind) -> Result<Event> {
        let (work, allocator) = (self.work()?, self.context().allocator());
        let record = || work.timeline.record(kind);
        Ok(Event { fence: allocator.with_memory(Demand::Incidental, Owners::Keep, record)?, work })
    }

    /// Makes this stream's later work wait for `event`. The calling thread does not wait.
    ///
    /// Buffers are ordered without this. It is for dependencies that polygpu cannot see.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        self.context().native().check()?;
        self.context().expect_own(event.context(), "the event")?;
        let timeline = self.timeline()?;
        timeline.follow_fence(&event.work.timeline, &event.fence)?;
        timeline.depend_on(&event.work.taints);
        Ok(())
    }
}

impl Event {
    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.work.context
    }

    /// Whether the stream has reached it. It does not wait.
    pub fn is_done(&self) -> Result<bool> {
        let is_done = self.work.timeline.has_fired(&self.fence)?;
        if is_done { self.work.conclude().map(|()| true) } else { Ok(false) }
    }

    /// Waits for both events, and gives the device's time from `start` to this one.
    ///
    /// Both must come from [`Stream::record_timed`], and `start` must not be the later one.
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        self.context().expect_own(start.context(), "the start event")?;
        if [start, self].iter().any(|event| event.fence.event.kind != EventKind::Timing) {
            return Err(Error::invalid("an event has no time stamp")
                .with_advice("make both with `Stream::record_timed`"));
        }
        start.synchronize()?;
        self.synchronize()?;
        let (start, end) = (start.fence.event.handle, self.fence.event.handle);
        // SAFETY: both are finished timing events of this context.
        let elapsed =
            self.context().native().call(|driver| unsafe { driver.elapsed(start, end) })?;
        elapsed.ok_or_else(|| Error::invalid("the start event came after the end event"))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("device", self.context().device()).finish_non_exhaustive()
    }
}
