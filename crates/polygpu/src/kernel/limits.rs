//! Giving kernels more stack or heap.

use crate::Result;
use crate::alloc::{Demand, Owners};
use crate::backend::KernelLimit;
use crate::runtime::Context;

impl Context {
    /// How many bytes its kernels have of that memory.
    pub fn kernel_limit(&self, limit: KernelLimit) -> Result<usize> {
        self.native().call(|driver| driver.kernel_limit(limit))
    }

    /// Gives its later launches at least `bytes` of that memory. The driver may round up.
    ///
    /// Call it at start-up. It may wait for all of the device's work, and the heap is fixed once a
    /// kernel has used it. The stack is set aside for every thread that the device can run at once,
    /// so each KiB costs about 270 MB on an H100. Other libraries in the context share the limits.
    ///
    /// | | NVIDIA | AMD | CPU |
    /// |---|---|---|---|
    /// | `Stack` | 1 KiB at first, and at most 512 KiB. It is set aside for every thread that the device can run. | 1 KiB at first, and below 128 KiB | Fixed at 256 KiB |
    /// | `Heap` | 8 MiB at first, and fixed once a kernel has used it | The size that it starts with | The process's own |
    ///
    /// ```
    /// use polygpu::{Context, KernelLimit};
    ///
    /// let context = Context::gpu_or_host()?;
    /// context.set_kernel_limit(KernelLimit::Stack, 4 << 10)?;
    /// assert!(context.kernel_limit(KernelLimit::Stack)? >= 4 << 10);
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    pub fn set_kernel_limit(&self, limit: KernelLimit, bytes: usize) -> Result<()> {
        let refused = |error: crate::Error| {
            error.context(format_args!("cannot give kernels a {limit} of {bytes} bytes"))
        };
        self.allocator()
            .with_memory(Demand::Unknown, Owners::Drop, || {
                self.native().call(|driver| driver.set_kernel_limit(limit, bytes))
            })
            .map_err(refused)?;
        // A driver may also clamp a size, and report success.
        match self.kernel_limit(limit)? {
            granted if granted >= bytes => Ok(()),
            granted => Err(refused(crate::Error::invalid(format!("the driver gave {granted}")))),
        }
    }
}
