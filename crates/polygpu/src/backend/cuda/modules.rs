//! Loading and unloading.

use std::ffi::c_char;
use std::ptr::without_provenance_mut;

use polygpu_sys::cuda::*;

use super::context::Context;
use crate::backend::vendor::{c_string, release, text, within};
use crate::backend::{Address, ModuleHandle, Modules};
use crate::{JitOptions, Result, image};

const LOG_BYTES: usize = 64 << 10;

impl Modules for Context {
    unsafe fn load_module(&self, image: &[u8], jit: &JitOptions) -> Result<(ModuleHandle, String)> {
        let image = image::for_driver(image);
        let [mut errors, mut notes] = [(); 2].map(|()| vec![0 as c_char; LOG_BYTES]);
        let logs = [
            (CU_JIT_ERROR_LOG_BUFFER, errors.as_mut_ptr().cast()),
            (CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, without_provenance_mut(LOG_BYTES)),
            (CU_JIT_INFO_LOG_BUFFER, notes.as_mut_ptr().cast()),
            (CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, without_provenance_mut(LOG_BYTES)),
        ];
        let settings = [
            (CU_JIT_MAX_REGISTERS, jit.max_registers),
            (CU_JIT_OPTIMIZATION_LEVEL, jit.optimization_level),
            (CU_JIT_GENERATE_LINE_INFO, jit.line_info.then_some(1)),
            (CU_JIT_GENERATE_DEBUG_INFO, jit.debug_info.then_some(1)),
            (CU_JIT_LOG_VERBOSE, jit.verbose.then_some(1)),
        ];
        let settings = (settings.into_iter())
            .filter_map(|(option, value)| Some((option, without_provenance_mut(value? as usize))));
        let (mut options, mut values): (Vec<_>, Vec<_>) = logs.into_iter().chain(settings).unzip();
        // SAFETY: the image is trusted and terminated, and the lists and logs are as long as the
        // driver is told.
        let module: Result<CUmodule> = unsafe {
            within!(
                self,
                get!(cuModuleLoadDataEx(
                    image.as_ptr().cast(),
                    options.len() as _,
                    options.as_mut_ptr(),
                    values.as_mut_ptr()
                ))
            )
        };
        // Warnings go to the log of errors.
        let log = format!("{}\n{}", text(&errors).trim(), text(&notes).trim()).trim().to_owned();
        match module {
            Ok(module) => Ok((ModuleHandle(module.0), log)),
            Err(error) if error.native_code() == Some(CUDA_ERROR_UNSUPPORTED_PTX_VERSION.0) => {
                Err(error.with_log(log).with_advice(
                    "the PTX is newer than the driver: upgrade the driver, build the PTX with an \
                     older toolkit, or ship machine code for this device",
                ))
            }
            Err(error) => Err(error.with_log(log)),
        }
    }

    unsafe fn global(&self, module: ModuleHandle, symbol: &str) -> Result<(Address, usize)> {
        let (module, symbol, mut bytes) = (CUmodule(module.0), c_string(symbol)?, 0);
        // SAFETY: the module is live, and the outputs are locals.
        let start =
            unsafe { within!(self, get!(cuModuleGetGlobal(&mut bytes, module, symbol.as_ptr()))) }?;
        Ok((start, bytes))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the module is live and unused.
        unsafe { release!(self, cuModuleUnload(CUmodule(module.0))) }
    }
}
