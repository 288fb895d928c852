//! Kernels and launches.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use polygpu_sys::cuda::*;

use super::context::Context;
use super::device;
use crate::Result;
use crate::backend::vendor::{c_string, call, count, get, within};
use crate::backend::{
    FunctionHandle, FunctionInfo, Kernels, LaunchShape, ModuleHandle, StreamHandle,
};

impl Kernels for Context {
    unsafe fn function(
        &self,
        module: ModuleHandle,
        name: &str,
    ) -> Result<(FunctionHandle, FunctionInfo)> {
        let (_current, name) = (self.enter()?, c_string(name)?);
        let shared_limit = device::attribute(
            self.api,
            self.device,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )?;
        // SAFETY: the module is live, and so the function is.
        unsafe {
            let function: CUfunction =
                get!(self.api, cuModuleGetFunction(CUmodule(module.0), name.as_ptr()))?;
            let read =
                |attribute| get!(self.api, cuFuncGetAttribute(attribute, function)).map(count);
            let static_shared = read(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            // Without this, a launch may ask for only 48 KiB.
            let dynamic_shared = shared_limit.saturating_sub(static_shared) as c_int;
            call!(
                self.api,
                cuFuncSetAttribute(
                    function,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    dynamic_shared
                )
            )?;
            let max_threads_per_block = read(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
            Ok((
                FunctionHandle(function.0),
                FunctionInfo { max_threads_per_block, static_shared_bytes: static_shared as usize },
            ))
        }
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
    ) -> Result<()> {
        let LaunchShape { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, .. } = *shape;
        let (function, stream, arguments) =
            (CUfunction(function.0), CUstream(stream.0), arguments.as_ptr().cast_mut().cast());
        // SAFETY: the handles are live, and the driver only reads the arguments.
        unsafe {
            within!(
                self,
                call!(cuLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    stream,
                    arguments,
                    null_mut()
                ))
            )
        }
    }
}
