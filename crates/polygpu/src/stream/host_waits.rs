//! Keeping work that may wait for the host from getting between a result and its reader.
//!
//! A fence is recorded only when somebody needs one, so it also covers what its stream has queued
//! since. If that waits for the reader's thread, neither would ever end. So a fence goes before all
//! work that the host can hold up.
//!
//! The host reaches a running kernel only through memory that is not ordered. Most launches have
//! none, and cost no fence.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Stream;
use crate::Result;
use crate::kernel::Bound;

/// The number of a stream's last launch that had a fence before it and used no buffer. It leaves no
/// result to wait for, so a run of such launches needs only one fence.
#[derive(Default)]
pub(super) struct LastBareLaunch(AtomicU64);

impl Stream {
    /// Whether a launch with these arguments could wait for the host.
    #[inline(always)]
    pub(super) fn may_wait_for_host(&self, bound: Bound<'_>) -> bool {
        self.context().has_exposed_signals() || bound.escapes_ordering(|it| self.reaches(it))
    }

    /// Whether its kernels may find memory at `address`. Two small integers in a struct look like an
    /// address too, and asking costs less than a fence.
    #[inline(never)]
    fn reaches(&self, address: u64) -> bool {
        let context = self.context();
        context.device().info().is_cpu
            || !matches!(context.native().call(|driver| driver.pointer_info(address)), Ok(None))
    }

    /// Comes before work that may wait for the host. A capture has no readers, so it needs nothing.
    pub(crate) fn fence_results(&self) -> Result<()> {
        let timeline = self.home();
        if self.recorder().is_some()
            || self.0.last_bare_launch.0.load(Relaxed) == timeline.submitted()
        {
            return Ok(());
        }
        timeline.fence_latest()
    }

    /// Comes after such a launch, which was operation `number`.
    pub(super) fn note_fenced_launch(&self, bound: Bound<'_>, number: u64) {
        if bound.accesses().next().is_none() {
            self.0.last_bare_launch.0.store(number, Relaxed);
        }
    }
}
