//! Launching.

use std::ffi::c_void;

use super::function::Function;
use super::parameters::Argument;
use super::{AcceptsAll, Kernel, Launch};
use crate::{Result, Stream};

impl Stream {
    /// Queues a run of `kernel`, after the work that its buffers depend on.
    ///
    /// The dimensions are checked against the device's and the kernel's limits first. An empty
    /// grid does nothing. The buffers and the kernel may be dropped as soon as the call returns.
    ///
    /// # Safety
    ///
    /// The kernel is foreign code. With these arguments and dimensions, it must:
    /// - stay within its buffers and its shared memory,
    /// - write only through [`InOut`](crate::InOut) and [`Aliased`](crate::Aliased) parameters,
    /// - have the parameter types that were declared (only their sizes can be checked), and
    /// - have no other undefined behaviour, such as a race between its own threads.
    #[inline]
    pub unsafe fn launch<P: AcceptsAll<A>, A>(
        &self,
        kernel: &Kernel<P>,
        launch: Launch,
        mut arguments: A,
    ) -> Result<()> {
        P::bind(&mut arguments, |arguments, pointers| {
            // SAFETY: look-up checked the sizes of `P`, and the caller vouches for the kernel.
            unsafe { self.launch_function(&kernel.function, &launch, arguments, pointers) }
        })
    }

    /// # Safety
    /// As [`launch`](Self::launch), and `pointers` lead to values of the sizes that `function` takes.
    unsafe fn launch_function(
        &self,
        function: &Function,
        launch: &Launch,
        arguments: &[Argument<'_>],
        pointers: &[*const c_void],
    ) -> Result<()> {
        self.context().expect_own(function.module.context(), "the kernel")?;
        let accesses = arguments.iter().filter_map(Argument::access);
        let Some(shape) = launch.resolve(function)? else { return self.admit(accesses) };
        self.submit(accesses, |driver, stream| {
            // SAFETY: the shape is checked, the memory is tracked, and the module outlives queued work.
            unsafe { driver.launch(stream, function.handle, &shape, pointers) }
        })
        .map(drop)
    }
}
