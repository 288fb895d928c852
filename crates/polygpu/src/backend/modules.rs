//! What a backend implements to load code. The rules of `traits` hold here too.

use super::{Address, Compiled, LazyCompiler, LinkInput, ModuleHandle};
use crate::{JitOptions, Result};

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

/// Linking, loading and unloading.
pub(crate) trait Modules {
    /// Makes one image of trusted units. An unresolved symbol is `ErrorKind::Compile`, with a log.
    unsafe fn link(
        &self,
        compiler: &LazyCompiler,
        units: &[LinkInput<'_>],
        jit: &JitOptions,
    ) -> Result<Compiled>;
    /// Loads the bytes of an [`Image`](crate::Image), whose code is trusted, and gives the JIT's log.
    unsafe fn load_module(&self, image: &[u8], jit: &JitOptions) -> Result<(ModuleHandle, String)>;
    /// The address and size of the variable with this symbol, or `ErrorKind::NotFound`.
    unsafe fn global(&self, module: ModuleHandle, symbol: &str) -> Result<(Address, usize)>;
    /// No queued work uses the module. This may wait for the whole device.
    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()>;
}
