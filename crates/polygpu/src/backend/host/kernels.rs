//! Modules, their kernels, and launches.

use std::ffi::c_void;

use libloading::os::unix::Library;

use super::image::{self, Image};
use super::operation::Operation;
use super::pool::{Entry, Grid};
use super::{HostContext, abi, library};
use crate::backend::{
    FunctionHandle, FunctionInfo, KernelInfo, Kernels, LaunchShape, ModuleHandle, StreamHandle,
};
use crate::{Error, ErrorKind, Result};

struct Module {
    functions: Vec<Function>,
    _library: Library,
}

struct Function {
    signature: KernelInfo,
    info: FunctionInfo,
    entry: Entry,
}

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
        // SAFETY: the caller trusts the image.
        let library = unsafe { library::open(bytes)? };
        // SAFETY: an image of this ABI version exports an `abi::Module` by that name.
        let module = unsafe {
            &**library
                .get::<*const abi::Module>(abi::MODULE_SYMBOL.as_bytes())
                .map_err(image::invalid)?
        };
        let base = std::ptr::from_ref(module).expose_provenance().wrapping_sub(image.module_offset);

        let functions = image.kernels.into_iter().map(|found| {
            let kernel = std::ptr::with_exposed_provenance(base.wrapping_add(found.offset));
            // SAFETY: the symbol is a constant `abi::Kernel` in the loaded image.
            let &abi::Kernel { argument_sizes, argument_count, max_threads, .. } =
                unsafe { &*kernel };
            // SAFETY: it points to that many sizes, in the same image.
            let sizes = unsafe { std::slice::from_raw_parts(argument_sizes, argument_count as _) };
            let max_threads_per_block = match max_threads {
                0 => abi::MAX_THREADS,
                bound => bound.min(abi::MAX_THREADS),
            };
            let static_shared_bytes = found.static_shared_bytes;
            Function {
                signature: KernelInfo { name: found.name, argument_sizes: sizes.to_vec() },
                info: FunctionInfo { max_threads_per_block, static_shared_bytes },
                entry: Entry { run_blocks: module.run_blocks, kernel },
            }
        });
        Ok(Self { functions: functions.collect(), _library: library })
    }
}

impl Kernels for HostContext {
    unsafe fn load_module(&self, image: &[u8]) -> Result<(ModuleHandle, Vec<KernelInfo>)> {
        // SAFETY: the caller trusts the image.
        let module = Box::new(unsafe { Module::load(image, self.warp_size)? });
        let kernels = module.functions.iter().map(|function| function.signature.clone()).collect();
        Ok((ModuleHandle(Box::into_raw(module).cast()), kernels))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the handle is the box that `load_module` made, and no work uses its code.
        drop(unsafe { Box::from_raw(module.0.cast::<Module>()) });
        Ok(())
    }

    unsafe fn function(
        &self,
        module: ModuleHandle,
        name: &str,
    ) -> Result<(FunctionHandle, FunctionInfo)> {
        // SAFETY: a live handle is the box that `load_module` made.
        let module = unsafe { &*module.0.cast::<Module>() };
        let function = (module.functions.iter().find(|function| function.signature.name == name))
            .ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("no kernel is named `{name}`"))
        })?;
        Ok((FunctionHandle(std::ptr::from_ref(function).cast_mut().cast()), function.info))
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
    ) -> Result<()> {
        // SAFETY: a live handle points to a function of a loaded module.
        let function = unsafe { &*function.0.cast::<Function>() };
        let mut grid = Grid { entry: function.entry, shape: *shape, arguments: Default::default() };
        for (&value, &size) in arguments.iter().zip(&function.signature.argument_sizes) {
            // SAFETY: the caller passes a plain value of the right size for each parameter.
            let bytes = unsafe { std::slice::from_raw_parts(value.cast(), size) };
            grid.arguments.extend_from_slice(bytes);
        }
        // SAFETY: the caller keeps the stream, the module and the kernel's memory alive.
        unsafe { Self::queue(stream).submit(Operation::Launch(grid)) };
        Ok(())
    }
}
