//! The checks of a launch's arguments, and handing it to the backend.

use super::{Bound, Function, Kernel, Launch, Signature};
use crate::backend::{DriverContext, LaunchShape, StreamHandle};
use crate::{Error, ErrorKind, Result};

impl Function {
    /// Hands a launch to the backend, with its declarations if that is in checked mode.
    ///
    /// # Safety
    /// As for the backend's `launch`.
    pub(crate) unsafe fn enqueue(
        &self,
        driver: &dyn DriverContext,
        stream: StreamHandle,
        shape: &LaunchShape,
        bound: Bound<'_>,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match driver.checking() {
                Some(checking) => checking.launch(stream, bound.declare(self.handle, shape)),
                None => driver.launch(stream, self.handle, shape, bound.pointers),
            }
        }
    }

    /// Hands the backend a launch that it may defer: one that is neither captured nor checked.
    ///
    /// # Safety
    /// As for the backend's `launch`.
    #[inline]
    pub(crate) unsafe fn enqueue_or_defer(
        &self,
        driver: &dyn DriverContext,
        stream: StreamHandle,
        shape: &LaunchShape,
        bound: Bound<'_>,
    ) -> Result<()> {
        let (handle, sizes) = (self.handle, &self.argument_sizes);
        // SAFETY: as the caller promises.
        unsafe {
            match self.cluster {
                None => driver.launch_or_defer(stream, handle, shape, bound.pointers, sizes),
                Some(_) => driver.launch(stream, handle, shape, bound.pointers),
            }
        }
    }
}

impl<P: Signature> Kernel<P> {
    /// Checks the sizes of the arguments, unless look-up has done that.
    #[inline]
    pub(crate) fn check(&self, bound: Bound<'_>) -> Result<()> {
        let (given, sizes) = (bound.arguments, &self.function.argument_sizes);
        if P::SIZES.is_some()
            || given.len() == sizes.len()
                && given.iter().zip(sizes).all(|(argument, &size)| argument.size() == size)
        {
            return Ok(());
        }
        Err(mismatch(&self.function, bound))
    }

    /// The checks of a launch, for one that is a graph's node.
    pub(crate) fn resolve_node(&self, launch: &Launch, bound: Bound<'_>) -> Result<LaunchShape> {
        self.check(bound)?;
        launch.resolve(&self.function)?.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidLaunch,
                format!("a graph's launch of `{}` cannot have an empty grid", self.name()),
            )
            .with_advice("launch one block, and have the kernel check its index")
        })
    }
}

#[cold]
fn mismatch(function: &Function, bound: Bound<'_>) -> Error {
    let given: Vec<_> = bound.arguments.iter().map(|argument| argument.size()).collect();
    function.mismatch("given", &given, &[])
}
