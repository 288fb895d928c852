//! Linking, loading and unloading.

use std::ffi::{c_char, c_void};
use std::ptr::{null_mut, without_provenance_mut};

use polygpu_compile::{Compiler, UnitFormat};
use polygpu_sys::cuda::*;

use super::context::Context;
use crate::backend::vendor::{bytes_at, c_string, call, for_driver, release, text, within};
use crate::backend::{Address, ModuleHandle, Modules};
use crate::{Error, ErrorKind, Image, JitOptions, Result, Target, Unit};

const LOG_BYTES: usize = 64 << 10;

/// Options as the driver takes them, and the logs that they point to.
struct Jit {
    options: Vec<CUjit_option>,
    values: Vec<*mut c_void>,
    logs: [Vec<c_char>; 2],
}

impl Jit {
    fn new(jit: &JitOptions) -> Self {
        let mut logs = [(); 2].map(|()| vec![0 as c_char; LOG_BYTES]);
        let buffers = [
            (CU_JIT_ERROR_LOG_BUFFER, logs[0].as_mut_ptr().cast()),
            (CU_JIT_INFO_LOG_BUFFER, logs[1].as_mut_ptr().cast()),
        ];
        let settings = [
            (CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, Some(LOG_BYTES as u32)),
            (CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, Some(LOG_BYTES as u32)),
            (CU_JIT_MAX_REGISTERS, jit.max_registers),
            (CU_JIT_OPTIMIZATION_LEVEL, jit.optimization_level),
            (CU_JIT_GENERATE_LINE_INFO, jit.line_info.then_some(1)),
            (CU_JIT_GENERATE_DEBUG_INFO, jit.debug_info.then_some(1)),
            (CU_JIT_LOG_VERBOSE, jit.verbose.then_some(1)),
        ];
        let settings = (settings.into_iter())
            .filter_map(|(option, value)| Some((option, without_provenance_mut(value? as usize))));
        let (options, values) = buffers.into_iter().chain(settings).unzip();
        Self { options, values, logs }
    }

    fn lists(&mut self) -> (u32, *mut CUjit_option, *mut *mut c_void) {
        (self.options.len() as u32, self.options.as_mut_ptr(), self.values.as_mut_ptr())
    }

    /// Warnings go to the log of errors, so it is both.
    fn log(&self) -> String {
        self.logs.each_ref().map(|log| text(log).trim().to_owned()).join("\n").trim().into()
    }

    fn explain(&self, error: Error) -> Error {
        let error = error.with_log(self.log());
        if error.native_code() != Some(CUDA_ERROR_UNSUPPORTED_PTX_VERSION.0) {
            return error;
        }
        error.with_advice(
            "the PTX is newer than the driver: upgrade the driver, build the PTX with an older \
             toolkit, or ship machine code for this device",
        )
    }
}

/// How the driver's linker refuses the output of a compiler that is newer than itself.
const TOO_NEW: [CUresult; 2] = [CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION];

/// `jit`, as nvJitLink takes it.
fn linker_options(jit: &JitOptions) -> Vec<String> {
    let options = [
        jit.max_registers.map(|count| format!("-maxrregcount={count}")),
        // It has no level between none and all.
        (jit.optimization_level == Some(0)).then(|| "-O0".into()),
        jit.line_info.then(|| "-lineinfo".into()),
        jit.debug_info.then(|| "-g".into()),
    ];
    options.into_iter().flatten().collect()
}

impl Context {
    /// # Safety
    /// The units are trusted.
    unsafe fn link_in_driver(&self, units: &[Unit], jit: &JitOptions) -> Result<Image> {
        let (_current, mut jit, mut state) = (self.enter()?, Jit::new(jit), CUlinkState::NULL);
        let (count, options, values) = jit.lists();
        // SAFETY: the lists and logs outlive the state.
        unsafe { call!(self.api, cuLinkCreate(count, options, values, &mut state)) }?;
        let added = units.iter().try_for_each(|unit| {
            let kind = match unit.format() {
                UnitFormat::Ptx => CU_JIT_INPUT_PTX,
                UnitFormat::Fatbin => CU_JIT_INPUT_FATBINARY,
                UnitFormat::NvccObject => CU_JIT_INPUT_OBJECT,
                UnitFormat::NvccLibrary => CU_JIT_INPUT_LIBRARY,
                _ => CU_JIT_INPUT_CUBIN,
            };
            let (mut copy, name) = (for_driver(unit.as_bytes()), c_string(unit.name())?);
            let len = unit.as_bytes().len() + usize::from(unit.format() == UnitFormat::Ptx);
            // SAFETY: the copy is that long with its terminator, and the driver keeps its own.
            unsafe {
                call!(
                    self.api,
                    cuLinkAddData(
                        state,
                        kind,
                        copy.as_mut_ptr().cast(),
                        len,
                        name.as_ptr(),
                        0,
                        null_mut(),
                        null_mut()
                    )
                )
            }
            .map_err(|error| error.context(unit.name()))
        });
        // SAFETY: the state owns the output, which is copied before it is destroyed.
        let image = added.and_then(|()| unsafe {
            let (mut start, mut len) = (null_mut(), 0);
            // An unresolved symbol has no status of its own, only a log.
            call!(self.api, cuLinkComplete(state, &mut start, &mut len)).map_err(|error| {
                if jit.log().is_empty() {
                    error
                } else {
                    error.with_kind(ErrorKind::Compile).context("the code did not link")
                }
            })?;
            Ok(bytes_at(start, len))
        });
        // SAFETY: the state is not used again.
        let _ = unsafe { call!(self.api, cuLinkDestroy(state)) };
        let image = image.map_err(|error| jit.explain(error))?;
        Image::linked(image, &jit.log(), units)
    }
}

impl Modules for Context {
    unsafe fn link(
        &self,
        compiler: &Compiler,
        device: &Target,
        units: &[Unit],
        jit: &JitOptions,
    ) -> Result<Image> {
        // SAFETY: the caller trusts the units.
        let refusal = match unsafe { self.link_in_driver(units, jit) } {
            Err(error) if TOO_NEW.iter().any(|it| error.native_code() == Some(it.0)) => error,
            outcome => return outcome,
        };
        let linked = compiler.link_for_nvidia(units, &device.to_string(), &linker_options(jit));
        linked.map_err(|error| match error.advice() {
            Some(install) if error.kind() == ErrorKind::Unavailable => refusal.with_advice(format!(
                "the unit is for another device, or its compiler is newer than the driver's linker; \
                 for the latter, use an NVRTC of the driver's version, or {install}"
            )),
            _ => error,
        })
    }

    unsafe fn load_module(&self, image: &[u8], jit: &JitOptions) -> Result<(ModuleHandle, String)> {
        self.await_bursts();
        self.prepare_bursts();
        let (image, mut jit) = (for_driver(image), Jit::new(jit));
        let (count, options, values) = jit.lists();
        // SAFETY: the image is trusted and terminated, and the lists and logs are as long as the
        // driver is told.
        let module: Result<CUmodule> = unsafe {
            within!(self, get!(cuModuleLoadDataEx(image.as_ptr().cast(), count, options, values)))
        };
        Ok((ModuleHandle(module.map_err(|error| jit.explain(error))?.0), jit.log()))
    }

    /// From CUDA 12.2 on, the driver loads each kernel only when it is first asked for.
    unsafe fn load_kernels(&self, module: ModuleHandle, symbols: &[&str]) -> Result<()> {
        self.await_bursts();
        let (_current, mut function) = (self.enter()?, CUfunction::NULL);
        let load = |&symbol: &&str| {
            let (module, symbol) = (CUmodule(module.0), c_string(symbol)?);
            // SAFETY: the module is live, and the output is a local.
            unsafe { call!(self.api, cuModuleGetFunction(&mut function, module, symbol.as_ptr())) }
        };
        let is_the_kernels = |error: &Error| {
            use ErrorKind::{InvalidImage, NotFound, OutOfMemory, Unsupported};
            matches!(error.kind(), InvalidImage | NotFound | OutOfMemory | Unsupported)
        };
        symbols
            .iter()
            .map(load)
            .filter_map(Result::err)
            .find(|it| !is_the_kernels(it))
            .map_or(Ok(()), Err)
    }

    unsafe fn global(&self, module: ModuleHandle, symbol: &str) -> Result<(Address, usize)> {
        let (module, symbol, mut start, mut bytes) = (CUmodule(module.0), c_string(symbol)?, 0, 0);
        // SAFETY: the module is live, and the outputs are locals.
        unsafe {
            within!(self, call!(cuModuleGetGlobal(&mut start, &mut bytes, module, symbol.as_ptr())))
        }?;
        Ok((start, bytes))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        self.await_bursts();
        self.clear_chains();
        // SAFETY: the module is live and unused.
        unsafe { release!(self, cuModuleUnload(CUmodule(module.0))) }
    }
}
