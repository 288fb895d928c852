//! Loading and unloading.

use polygpu_sys::hip::*;

use super::context::Context;
use crate::backend::vendor::{release, within};
use crate::backend::{KernelInfo, ModuleHandle, Modules};
use crate::{Result, image};

impl Modules for Context {
    unsafe fn load_module(&self, image: &[u8]) -> Result<(ModuleHandle, Vec<KernelInfo>)> {
        // This also checks the bounds: the runtime reads past the end of a cut object, and dies.
        let kernels = image::amdgpu::kernels(image)?;
        let image = image::for_driver(image);
        // SAFETY: the image is trusted and whole, and the runtime keeps its own copy.
        let module: hipModule_t =
            unsafe { within!(self, get!(hipModuleLoadData(image.as_ptr().cast()))) }?;
        Ok((ModuleHandle(module.0), kernels))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the module is live and unused.
        unsafe { release!(self, hipModuleUnload(hipModule_t(module.0))) }
    }
}
