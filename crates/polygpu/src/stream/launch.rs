//! Launching.

use std::sync::Arc;

use super::Stream;
use crate::Result;
use crate::kernel::{AcceptsAll, Bound, Function, Kernel, Launch};
use crate::memory::Access;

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
    /// - write only through [`InOut`](crate::InOut), [`Aliased`](crate::Aliased) and
    ///   [`Unordered`](crate::Unordered) parameters, race with no other work on the last of those,
    ///   and reach other buffers only as [`Indirect`](crate::Indirect) declares,
    /// - have the parameter types that were declared (only their sizes can be checked), and
    /// - have no other undefined behaviour, such as a race between its own threads.
    #[inline]
    pub unsafe fn launch<P: AcceptsAll<A>, A>(
        &self,
        kernel: &Kernel<P>,
        launch: Launch,
        mut arguments: A,
    ) -> Result<()> {
        P::bind(&mut arguments, |bound| {
            kernel.check(bound)?;
            // SAFETY: the sizes are checked, and the caller vouches for the kernel.
            unsafe { self.launch_function(&kernel.function, &launch, bound) }
        })
    }

    /// # Safety
    /// As [`launch`](Self::launch), and the arguments have the sizes that `function` takes.
    unsafe fn launch_function(
        &self,
        function: &Arc<Function>,
        launch: &Launch,
        bound: Bound<'_>,
    ) -> Result<()> {
        // Most launches are plain, and every instruction here shows beside the driver's own time.
        let context = self.context();
        if let Some(shape) = launch.resolve_plain(function)
            && let Some(accesses) = bound.direct_accesses()
            && self.recorder().is_none()
            && !self.may_wait_for_host(bound)
            && !context.native().is_checked()
            && context == function.module.context()
            && !function.module.has_variables_in_use()
            && accesses.clone().all(|access| {
                access.allocation.context == *context && access.allocation.temporary().is_none()
            })
        {
            // SAFETY: the shape is checked, the memory is tracked, and the module outlives queued work.
            let queued =
                self.submit_admitted(accesses.map(Access::tracked), |driver, stream| unsafe {
                    function.enqueue_or_defer(driver, stream, &shape, bound)
                });
            return queued.map(|number| self.home().note_launch(function.label, number));
        }
        // SAFETY: as the caller promises.
        unsafe { self.launch_any(function, launch, bound) }
    }

    /// # Safety
    /// As for [`launch_function`](Self::launch_function).
    #[inline(never)]
    unsafe fn launch_any(
        &self,
        function: &Arc<Function>,
        launch: &Launch,
        bound: Bound<'_>,
    ) -> Result<()> {
        self.context().expect_own(function.module.context(), "the kernel")?;
        let Some(shape) = launch.resolve(function)? else { return self.admit(bound.accesses()) };
        if let Some(recorder) = self.recorder() {
            // SAFETY: as the caller promises.
            return unsafe { recorder.launch(function, &shape, bound) };
        }
        let may_wait = self.may_wait_for_host(bound);
        if may_wait {
            self.fence_results()?;
        }
        let module = &function.module;
        let by_name = module.has_variables_in_use().then(|| module.use_by_name(bound)).flatten();
        let accesses = bound.accesses().map(|access| module.own_use(access)).chain(by_name);
        let number = self.submit(accesses, |driver, stream| {
            // SAFETY: the shape is checked, the memory is tracked, and the module outlives queued work.
            unsafe {
                match self.context().native().is_checked() {
                    true => function.enqueue(driver, stream, &shape, bound),
                    false => function.enqueue_or_defer(driver, stream, &shape, bound),
                }
            }
        })?;
        if may_wait {
            self.note_fenced_launch(bound, number);
        }
        self.home().note_launch(function.label, number);
        Ok(())
    }
}
