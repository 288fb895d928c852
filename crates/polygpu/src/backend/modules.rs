//! What a backend implements to load code. The rules of `traits` hold here too.

use polygpu_compile::Compiler;

use super::{Address, ModuleHandle};
use crate::{Image, JitOptions, Result, Target, Unit};

/// Linking, loading and unloading.
pub(crate) trait Modules {
    /// Makes one image of trusted units. An unresolved symbol is `ErrorKind::Compile`, with a log.
    unsafe fn link(
        &self,
        compiler: &Compiler,
        device: &Target,
        units: &[Unit],
        jit: &JitOptions,
    ) -> Result<Image>;
    /// Loads the bytes of an [`Image`](crate::Image), whose code is trusted, and gives the JIT's log.
    unsafe fn load_module(&self, image: &[u8], jit: &JitOptions) -> Result<(ModuleHandle, String)>;
    /// Finishes loading the kernels with these symbols, if that would otherwise wait for running
    /// kernels at their first look-up. A kernel that cannot be loaded is left for that to report.
    unsafe fn load_kernels(&self, _: ModuleHandle, _: &[&str]) -> Result<()> {
        Ok(())
    }
    /// The address and size of the variable with this symbol, or `ErrorKind::NotFound`.
    unsafe fn global(&self, module: ModuleHandle, symbol: &str) -> Result<(Address, usize)>;
    /// No queued work uses the module. This may wait for the whole device.
    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()>;
}
