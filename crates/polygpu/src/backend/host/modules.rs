//! Loading and unloading.

use std::sync::Arc;

use libloading::os::unix::Library;
use polygpu_compile::{Compiler, KernelInfo};

use super::check::{CheckedImage, NOT_CHECKED};
use super::image::{self, Image};
use super::pool::Entry;
use super::{HostContext, abi, library};
use crate::backend::{Address, FunctionInfo, ModuleHandle, Modules};
use crate::{Error, ErrorKind, JitOptions, Result, Unit};

pub(super) struct Module {
    pub functions: Vec<Function>,
    /// The symbol, address and size of each.
    variables: Vec<(String, Address, usize)>,
    _library: Library,
}

pub(super) struct Function {
    pub signature: KernelInfo,
    pub info: FunctionInfo,
    pub entry: Entry,
    /// Some kernel of its module has a barrier or a warp operation, and so needs stacks.
    pub may_wait: bool,
    /// Its image, if that was compiled in checked mode.
    pub checked: Option<Arc<CheckedImage>>,
}

/// The scheduler's function that asks for stacks. An image has it only if something calls it.
const START_FIBERS: &str = "_ZN9__polygpu5Block5startEv";
/// The checker always has that function, so a checked image has this variable in its place.
const CHECKED_WAITS: &str = "_ZN9__polygpu5waitsE";

impl Module {
    /// # Safety
    ///
    /// The image's code is trusted.
    unsafe fn load(bytes: &[u8], warp_size: u32) -> Result<Self> {
        let image = Image::parse(bytes)?;
        if image.warp_size != warp_size {
            return Err(image::invalid(format!(
                "it was compiled for warps of {} lanes, and this device has {warp_size}",
                image.warp_size
            )));
        }
        if image.has_initialisers {
            return Err(image::invalid("it has static initialisers"));
        }
        if image.needs_fma && !image::has_fma() {
            return Err(Error::unsupported(
                "the image needs FMA instructions, which this CPU lacks",
            )
            .with_advice("compile it on this machine, or with `fused_multiply_add(false)`"));
        }
        // SAFETY: the caller trusts the image.
        let library = unsafe { library::open(bytes)? };
        // SAFETY: an image of this ABI version exports an `abi::Module` by that name.
        let module = unsafe {
            &**library
                .get::<*const abi::Module>(abi::MODULE_SYMBOL.as_bytes())
                .map_err(image::invalid)?
        };
        let base = std::ptr::from_ref(module).expose_provenance().wrapping_sub(image.module_offset);

        let checked = CheckedImage::new(bytes, base);
        let marker = if checked.is_some() { CHECKED_WAITS } else { START_FIBERS };
        let may_wait = memchr::memmem::find(bytes, marker.as_bytes()).is_some();
        let functions = image.kernels.into_iter().map(|found| {
            let kernel = std::ptr::with_exposed_provenance(base.wrapping_add(found.offset));
            // SAFETY: the symbol is a constant `abi::Kernel` in the loaded image.
            let &abi::Kernel { max_threads, .. } = unsafe { &*kernel };
            let max_threads_per_block = match max_threads {
                0 => abi::MAX_THREADS,
                bound => bound.min(abi::MAX_THREADS),
            };
            let static_shared_bytes = found.static_shared_bytes;
            let signature = KernelInfo::new(found.name, found.argument_sizes);
            Function {
                entry: Entry { run_blocks: module.run_blocks, kernel, name: signature.name() },
                signature,
                info: FunctionInfo {
                    max_threads_per_block,
                    static_shared_bytes,
                    registers: None,
                    local_bytes: None,
                },
                may_wait,
                checked: checked.clone(),
            }
        });
        let variables = (image.variables.into_iter())
            .map(|found| (found.name, base.wrapping_add(found.offset) as Address, found.bytes));
        Ok(Self {
            functions: functions.collect(),
            variables: variables.collect(),
            _library: library,
        })
    }
}

impl Modules for HostContext {
    unsafe fn link(
        &self,
        compiler: &Compiler,
        _: &crate::Target,
        units: &[Unit],
        _: &JitOptions,
    ) -> Result<crate::Image> {
        compiler.link(units)
    }

    unsafe fn load_module(&self, image: &[u8], _: &JitOptions) -> Result<(ModuleHandle, String)> {
        // SAFETY: the caller trusts the image.
        let module = Box::new(unsafe { Module::load(image, self.warp_size)? });
        let is_unchecked = module.functions.iter().any(|function| function.checked.is_none());
        let log = if self.is_checked && is_unchecked { NOT_CHECKED } else { "" };
        Ok((ModuleHandle(Box::into_raw(module).cast()), log.into()))
    }

    unsafe fn global(&self, module: ModuleHandle, symbol: &str) -> Result<(Address, usize)> {
        // SAFETY: the handle is the box that `load_module` made.
        let module = unsafe { &*module.0.cast::<Module>() };
        let found = module.variables.iter().find(|(name, ..)| name == symbol);
        (found.map(|&(_, address, bytes)| (address, bytes)))
            .ok_or_else(|| Error::new(ErrorKind::NotFound, "no such symbol"))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the handle is the box that `load_module` made, and no work uses its code.
        drop(unsafe { Box::from_raw(module.0.cast::<Module>()) });
        Ok(())
    }
}
