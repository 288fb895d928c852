//! New buffers in checked mode: poisoned, and with a gap after each.

use std::sync::Arc;
use std::time::Duration;

use super::{Allocation, Region};
use crate::Result;
use crate::order::{Deadline, Purpose};
use crate::runtime::Context;

/// Without it, the first element past one buffer could be the first of the next, which the same
/// launch may well have declared.
const GAP_BYTES: usize = 256;

/// Memory takes RAM only once it is touched, and a program may count on that for a huge buffer.
pub(crate) const MAX_POISONED_BYTES: usize = 256 << 20;

impl Context {
    /// How much to take from a heap for a buffer of `bytes`.
    #[inline]
    pub(crate) fn with_gap(&self, bytes: usize) -> usize {
        // What cannot fit anyway is refused with the size that was asked for.
        let has_gap =
            self.native().is_checked() && (1..self.device().total_memory()).contains(&bytes);
        if has_gap { bytes.saturating_add(GAP_BYTES) } else { bytes }
    }
}

/// Poisons the first `bytes` of `allocation` from the calling thread, which gives the buffer no
/// dependency. It fails if earlier work is still using that memory.
pub(crate) fn poison_now(allocation: &Arc<Allocation>, bytes: usize) -> Result<()> {
    let region = Region::whole(allocation, bytes.min(MAX_POISONED_BYTES), true);
    if bytes == 0 {
        return Ok(());
    }
    let _lease = region.lease(Purpose::Copy, Deadline::after(Duration::ZERO))?;
    allocation.context.native().call(|driver| {
        if let Some(checking) = driver.checking() {
            // SAFETY: the lease keeps all other use off the range.
            unsafe { checking.poison(None, region.address, region.bytes) };
        }
        Ok(())
    })
}
