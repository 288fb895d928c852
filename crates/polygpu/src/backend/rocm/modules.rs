//! Loading and unloading.

use polygpu_compile::Compiler;
use polygpu_sys::hip::*;

use super::context::Context;
use super::link;
use crate::backend::vendor::{c_string, for_driver, release, within};
use crate::backend::{Address, ModuleHandle, Modules, address};
use crate::{Image, JitOptions, Result, Target, Unit};

impl Modules for Context {
    unsafe fn link(
        &self,
        compiler: &Compiler,
        _: &Target,
        units: &[Unit],
        _: &JitOptions,
    ) -> Result<Image> {
        let _current = self.enter()?;
        compiler.link(units).map_err(|error| link::explain(error, self.api.quirks, compiler))
    }

    unsafe fn load_module(&self, image: &[u8], _: &JitOptions) -> Result<(ModuleHandle, String)> {
        let image = for_driver(image);
        // SAFETY: the image is trusted and whole, and the runtime keeps its own copy.
        let module: hipModule_t =
            unsafe { within!(self, get!(hipModuleLoadData(image.as_ptr().cast()))) }?;
        Ok((ModuleHandle(module.0), String::new()))
    }

    unsafe fn global(&self, module: ModuleHandle, symbol: &str) -> Result<(Address, usize)> {
        let (module, symbol) = (hipModule_t(module.0), c_string(symbol)?);
        let (mut start, mut bytes): (hipDeviceptr_t, _) = Default::default();
        // SAFETY: the module is live and its device current, and the outputs are locals.
        unsafe {
            within!(
                self,
                call!(hipModuleGetGlobal(&mut start, &mut bytes, module, symbol.as_ptr()))
            )
        }?;
        Ok((address(start), bytes))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the module is live and unused.
        unsafe { release!(self, hipModuleUnload(hipModule_t(module.0))) }
    }
}
