//! Kernels and launches.

use std::ffi::c_void;

use super::HostContext;
use super::modules::{Function, Module};
use super::operation::Operation;
use super::pool::{self, Grid};
use super::stacks;
use crate::backend::{
    Checking, FunctionHandle, FunctionInfo, Kernels, LaunchShape, ModuleHandle, StreamHandle,
};
use crate::{Error, ErrorKind, Result};

impl Kernels for HostContext {
    unsafe fn function(
        &self,
        module: ModuleHandle,
        name: &str,
    ) -> Result<(FunctionHandle, FunctionInfo)> {
        // SAFETY: a live handle is the box that `load_module` made.
        let module = unsafe { &*module.0.cast::<Module>() };
        let function = (module.functions.iter().find(|function| function.signature.name() == name))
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
        // SAFETY: the caller keeps the stream, the module and the kernel's memory alive.
        unsafe { Self::queue(stream).submit(Operation::Launch(grid(function, shape, arguments)?)) };
        Ok(())
    }

    fn checking(&self) -> Option<&dyn Checking> {
        self.is_checked.then_some(self)
    }

    /// A block has a core to itself.
    unsafe fn resident_blocks(&self, _: FunctionHandle, _: u32, _: u32) -> Result<u32> {
        Ok(1)
    }
}

/// # Safety
///
/// The function is live, and `arguments` are as for [`Kernels::launch`].
pub(super) unsafe fn grid(
    function: FunctionHandle,
    shape: &LaunchShape,
    arguments: &[*const c_void],
) -> Result<Grid> {
    if shape.attributes.cooperative {
        pool::require_all_cores()?;
    }
    // SAFETY: a live handle points to a function of a loaded module.
    let function = unsafe { &*function.0.cast::<Function>() };
    if function.may_wait {
        let count = |sizes: [u32; 3]| sizes.iter().product::<u32>() as usize;
        let at_once = if shape.attributes.cooperative { count(shape.grid) } else { 1 };
        stacks::reserve(count(shape.block), at_once)?;
    }
    let mut grid =
        Grid { entry: function.entry, shape: *shape, arguments: Default::default(), plan: None };
    for (&value, &size) in arguments.iter().zip(function.signature.argument_sizes()) {
        // SAFETY: the caller passes a plain value of the right size for each parameter.
        let bytes = unsafe { std::slice::from_raw_parts(value.cast(), size) };
        grid.arguments.extend_from_slice(bytes);
    }
    Ok(grid)
}
