//! Events, which can be recorded again and again.

use std::fmt;
use std::sync::{Arc, Mutex};

use polygpu::{Error, Event};

use super::graph::Branch;
use super::{CudaContext, CudaStream, Result};
use crate::driver::sys::CUevent_flags;
use crate::lock;

/// A point in a stream's work. One that was never recorded counts as reached.
pub struct CudaEvent {
    latest: Mutex<Option<Arc<Point>>>,
    is_timed: bool,
    context: Arc<CudaContext>,
}

enum Point {
    Queued(Event),
    Captured(Branch),
}

impl CudaContext {
    /// A new event. It keeps time only with flags, and those not `CU_EVENT_DISABLE_TIMING`.
    pub fn new_event(self: &Arc<Self>, flags: Option<CUevent_flags>) -> Result<CudaEvent> {
        let is_timed = flags.is_some_and(|it| it != CUevent_flags::CU_EVENT_DISABLE_TIMING);
        Ok(CudaEvent { latest: Mutex::default(), is_timed, context: self.clone() })
    }
}

impl CudaStream {
    /// A new event, after the work that is queued.
    pub fn record_event(&self, flags: Option<CUevent_flags>) -> Result<CudaEvent> {
        let event = self.context().new_event(flags)?;
        event.record(self).map(|()| event)
    }

    /// Puts its later work behind `event`. If that is in a capture, this stream joins the capture.
    pub fn wait(&self, event: &CudaEvent) -> Result<()> {
        match event.point().as_deref() {
            None => Ok(()),
            Some(Point::Queued(event)) => Ok(self.queue().wait_event(event)?),
            Some(Point::Captured(branch)) => self.follow(branch),
        }
    }
}

impl CudaEvent {
    fn point(&self) -> Option<Arc<Point>> {
        lock(&self.latest).clone()
    }

    fn queued(&self) -> Result<Option<Event>> {
        match self.point().as_deref() {
            None => Ok(None),
            Some(Point::Queued(event)) => Ok(Some(event.clone())),
            Some(Point::Captured(_)) => {
                Err(Error::invalid("the host cannot ask about an event of a capture").into())
            }
        }
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// Moves it to the end of the work that `stream` has queued.
    pub fn record(&self, stream: &CudaStream) -> Result<()> {
        let point = match stream.with_branch(Branch::fork) {
            Some(branch) => Point::Captured(branch?),
            None if self.is_timed => Point::Queued(stream.inner.record_timed()?),
            None => Point::Queued(stream.inner.record()?),
        };
        let _earlier = lock(&self.latest).replace(Arc::new(point));
        Ok(())
    }

    /// Waits until it is reached.
    pub fn synchronize(&self) -> Result<()> {
        self.queued()?.as_ref().map(Event::synchronize).transpose()?;
        self.context.check_err()
    }

    /// Whether it has been reached.
    pub fn try_is_complete(&self) -> Result<bool> {
        Ok(self.queued()?.as_ref().map_or(Ok(true), Event::is_done)?)
    }

    /// The same, and `false` after a failure.
    pub fn is_complete(&self) -> bool {
        self.try_is_complete() == Ok(true)
    }

    /// Waits for both, and gives the milliseconds from this one to `end`.
    pub fn elapsed_ms(&self, end: &Self) -> Result<f32> {
        self.synchronize().and_then(|()| end.synchronize())?;
        let both = self.queued()?.zip(end.queued()?);
        let (start, end) =
            both.ok_or_else(|| Error::invalid("an event that was never recorded has no time"))?;
        Ok(end.elapsed_since(&start)?.as_secs_f32() * 1e3)
    }
}

impl fmt::Debug for CudaEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaEvent").field("is_timed", &self.is_timed).finish_non_exhaustive()
    }
}
