//! Kernels and launches.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use polygpu_sys::hip::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{c_string, count, get, within};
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
        // SAFETY: the module is live, and so the function is. All shared memory is available
        // without opting in.
        unsafe {
            let function: hipFunction_t =
                get!(self.api, hipModuleGetFunction(hipModule_t(module.0), name.as_ptr()))?;
            let read =
                |attribute| get!(self.api, hipFuncGetAttribute(attribute, function)).map(count);
            let info = FunctionInfo {
                max_threads_per_block: read(HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
                static_shared_bytes: read(HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize,
                registers: Some(read(HIP_FUNC_ATTRIBUTE_NUM_REGS)?),
                local_bytes: Some(read(HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as usize),
            };
            Ok((FunctionHandle(function.0), info))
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
        let (function, native, arguments) = (
            hipFunction_t(function.0),
            hipStream_t(stream.0),
            arguments.as_ptr().cast_mut().cast(),
        );
        // SAFETY: the handles are live, and the runtime only reads the arguments.
        let launch = || unsafe {
            if shape.attributes.cooperative {
                return within!(
                    self,
                    call!(hipModuleLaunchCooperativeKernel(
                        function,
                        gx,
                        gy,
                        gz,
                        bx,
                        by,
                        bz,
                        shared_bytes,
                        native,
                        arguments
                    ))
                );
            }
            within!(
                self,
                call!(hipModuleLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    native,
                    arguments,
                    null_mut()
                ))
            )
        };
        self.queue(stream, launch)
    }

    unsafe fn resident_blocks(
        &self,
        function: FunctionHandle,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32> {
        let (function, threads, shared) =
            (hipFunction_t(function.0), threads as c_int, shared_bytes as usize);
        // SAFETY: the function is live.
        unsafe {
            within!(
                self,
                get!(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, shared))
            )
        }
        .map(count)
    }
}
