//! Where a capturing stream sends its work.

use std::sync::Arc;

use super::Stream;
use crate::Result;
use crate::backend::{DriverContext, LaunchShape, StreamHandle};
use crate::kernel::{Bound, Function};
use crate::memory::{Access, Allocation};

/// Puts one operation on a native stream.
pub(crate) type Enqueue<'a> = &'a dyn Fn(&dyn DriverContext, StreamHandle) -> Result<()>;

/// Takes a stream's work in place of its queue, and keeps it to run later.
/// Every method fails once the recording has ended.
pub(crate) trait Recorder: Send + Sync {
    /// Does nothing else.
    fn expect_open(&self) -> Result<()>;

    /// Records the operation that `enqueue` makes, behind those that conflict with `accesses`.
    fn submit(&self, accesses: &[Access<'_>], enqueue: Enqueue<'_>) -> Result<()>;

    /// Records a launch.
    ///
    /// # Safety
    /// The function is of the stream's context, and the shape and the arguments are checked against it.
    unsafe fn launch(
        &self,
        function: &Arc<Function>,
        shape: &LaunchShape,
        bound: Bound<'_>,
    ) -> Result<()>;

    /// Device memory for `stream`, whose recorder this is. It may be some that the recorded work
    /// has finished with.
    fn temporary(&self, stream: &Stream, bytes: usize) -> Result<Arc<Allocation>>;

    /// Has `work` add another library's operations, which use `accesses`. It says whether `work`
    /// recorded anything through polygpu meanwhile.
    fn foreign(
        &self,
        accesses: &[Access<'_>],
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<bool>;

    /// Another library has the stream's handle, and may add operations at any time from now on.
    fn expose(&self) -> Result<()>;
}
