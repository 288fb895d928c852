//! Waiting for the device, with or without a timeout.

use std::time::Duration;

use super::{Event, Stream};
use crate::Result;
use crate::alloc::Effort;
use crate::order::Deadline;
use crate::runtime::Context;

impl Context {
    /// Waits for the work queued on all of this context's streams, dropped ones too.
    pub fn synchronize(&self) -> Result<()> {
        self.synchronize_within(Deadline::Never)
    }

    /// [`synchronize`](Self::synchronize), which fails with [`TimedOut`](crate::ErrorKind::TimedOut)
    /// after `timeout`. The work goes on. A wait with a timeout always sleeps.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        self.synchronize_within(Deadline::after(timeout))
    }

    fn synchronize_within(&self, deadline: Deadline) -> Result<()> {
        self.native().check()?;
        self.streams().pending().wait(deadline)?;
        self.streams().close_dropped(usize::MAX);
        self.streams().tidy();
        self.allocator().tidy(Effort::Idle);
        self.allocator().upstream.retired.drop_owners(true);
        self.streams().report()
    }
}

impl Stream {
    /// Waits for the work queued so far.
    ///
    /// Like any wait, poll or await, it gives the error of [work that has failed](crate::interop::FailureReporter)
    /// since the stream's last one, and releases what was dropped while that work was in flight.
    pub fn synchronize(&self) -> Result<()> {
        self.synchronize_within(Deadline::Never)
    }

    /// [`synchronize`](Self::synchronize), which fails with [`TimedOut`](crate::ErrorKind::TimedOut)
    /// after `timeout`. The work goes on.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let context = polygpu::Context::gpu_or_host()?;
    /// let (stream, flag) = (context.stream()?, context.signals::<u32>(1)?);
    /// stream.signal(&[flag.wait_equal(0, 1)])?;
    /// let early = stream.synchronize_timeout(Duration::from_millis(5));
    /// assert_eq!(early.unwrap_err().kind(), polygpu::ErrorKind::TimedOut);
    /// flag.store(0, 1)?;
    /// stream.synchronize_timeout(Duration::from_secs(60))?;
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        self.synchronize_within(Deadline::after(timeout))
    }

    fn synchronize_within(&self, deadline: Deadline) -> Result<()> {
        self.timeline()?.synchronize(deadline)?;
        self.conclude_wait()
    }
}

impl Event {
    /// Waits until the stream has reached it. It fails if work before it has.
    pub fn synchronize(&self) -> Result<()> {
        self.synchronize_within(Deadline::Never)
    }

    /// [`synchronize`](Self::synchronize), which fails with [`TimedOut`](crate::ErrorKind::TimedOut)
    /// after `timeout`.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        self.synchronize_within(Deadline::after(timeout))
    }

    fn synchronize_within(&self, deadline: Deadline) -> Result<()> {
        self.work.timeline.wait_for(&self.fence, deadline)?;
        self.work.conclude()
    }
}
