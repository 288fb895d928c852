//! What a backend implements to give kernels more stack or heap. The rules of `traits` hold here too.

use std::fmt;

use crate::Result;

/// Memory that a context sets aside for its kernels, in bytes.
/// [`Context::set_kernel_limit`](crate::Context::set_kernel_limit) changes how much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KernelLimit {
    /// Each thread's stack. The compilers work out what a kernel needs unless it recurses or calls
    /// through a pointer, and such a kernel gets this much: at first 1 KiB on a GPU.
    Stack,
    /// What `malloc` and `new` in kernels draw on: at first 8 MiB on NVIDIA. On AMD this is only
    /// the size that the heap starts with, and it grows from there.
    Heap,
}

impl fmt::Display for KernelLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stack => "stack",
            Self::Heap => "heap",
        })
    }
}

pub(crate) trait KernelLimits {
    fn kernel_limit(&self, limit: KernelLimit) -> Result<usize>;
    /// A size that the driver refuses is `InvalidArgument`. This may wait for the whole device.
    fn set_kernel_limit(&self, limit: KernelLimit, bytes: usize) -> Result<()>;
}
