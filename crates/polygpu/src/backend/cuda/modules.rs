//! Loading and unloading.

use std::ffi::c_char;
use std::ptr::without_provenance_mut;

use polygpu_sys::cuda::*;

use super::context::Context;
use crate::backend::vendor::{release, text, within};
use crate::backend::{KernelInfo, ModuleHandle, Modules};
use crate::{Result, image};

impl Modules for Context {
    unsafe fn load_module(&self, image: &[u8]) -> Result<(ModuleHandle, Vec<KernelInfo>)> {
        let kernels = crate::backend::kernels_in(crate::Backend::Cuda, image)?;
        let image = image::for_driver(image);
        let mut log = vec![0 as c_char; 16 << 10];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len())];
        // SAFETY: the image is trusted and terminated, and the log is as long as the driver is told.
        let module: Result<CUmodule> = unsafe {
            within!(
                self,
                get!(cuModuleLoadDataEx(
                    image.as_ptr().cast(),
                    2,
                    options.as_mut_ptr(),
                    values.as_mut_ptr()
                ))
            )
        };
        Ok((ModuleHandle(module.map_err(|error| error.with_log(text(&log)))?.0), kernels))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the module is live and unused.
        unsafe { release!(self, cuModuleUnload(CUmodule(module.0))) }
    }
}
