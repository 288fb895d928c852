//! What a backend implements to load code. The rules of `traits` hold here too.

use super::ModuleHandle;
use crate::Result;

/// A kernel as its image declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    pub(crate) name: String,
    pub(crate) argument_sizes: Vec<usize>,
}

impl KernelInfo {
    /// The symbol: mangled, unless the kernel is `extern "C"`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size of each argument, in bytes.
    pub fn argument_sizes(&self) -> &[usize] {
        &self.argument_sizes
    }
}

/// Loading and unloading.
pub(crate) trait Modules {
    /// Loads an image, and lists its kernels. The image's code is trusted.
    unsafe fn load_module(&self, image: &[u8]) -> Result<(ModuleHandle, Vec<KernelInfo>)>;
    /// No queued work uses the module. This may wait for the whole device.
    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()>;
}
