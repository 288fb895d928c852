//! Device memory and copies.

use std::ffi::c_uint;
use std::mem::MaybeUninit;

use polygpu_sys::cuda::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{self, call, release, within};
use crate::backend::{Address, Memory, Pattern, StreamHandle};

impl Memory for Context {
    fn free_memory(&self) -> Result<usize> {
        // SAFETY: the outputs are locals.
        unsafe { within!(self, get!(cuMemGetInfo(&mut 0))) }
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        // SAFETY: the output is a local.
        unsafe { within!(self, get!(cuMemAlloc(bytes))) }
    }

    unsafe fn free(&self, address: Address, _: usize) -> Result<()> {
        // SAFETY: the allocation is live and unused.
        unsafe { release!(self, cuMemFree(address)) }
    }

    unsafe fn upload(&self, stream: StreamHandle, target: Address, source: &[u8]) -> Result<()> {
        let (_current, stream) = (self.enter()?, CUstream(stream.0));
        let (mut attribute, mut memory_type) = (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0 as c_uint);
        let mut value = (&raw mut memory_type).cast();
        // SAFETY: the plural query takes any address, and gives 0 for ordinary memory. The copy's
        // ranges are live, and its source is finished with before the return.
        unsafe {
            call!(
                self.api,
                cuPointerGetAttributes(
                    1,
                    &mut attribute,
                    &mut value,
                    source.as_ptr() as CUdeviceptr
                )
            )?;
            let enqueue = |bytes: &[u8]| {
                call!(
                    self.api,
                    cuMemcpyHtoDAsync(target, bytes.as_ptr().cast(), bytes.len(), stream)
                )
            };
            let synchronize = || call!(self.api, cuStreamSynchronize(stream));
            if self.reads_host_in_place {
                return enqueue(source).and_then(|()| synchronize());
            }
            vendor::upload_borrowed(source, memory_type != 0, enqueue, synchronize)
        }
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        target: &mut [MaybeUninit<u8>],
        source: Address,
    ) -> Result<()> {
        let (_current, stream) = (self.enter()?, CUstream(stream.0));
        // SAFETY: the ranges are live, and the copy has finished before the return.
        unsafe {
            call!(
                self.api,
                cuMemcpyDtoHAsync(target.as_mut_ptr().cast(), source, target.len(), stream)
            )?;
            call!(self.api, cuStreamSynchronize(stream))
        }
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        target: Address,
        source: Address,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the ranges are live.
        unsafe {
            within!(self, call!(cuMemcpyDtoDAsync(target, source, bytes, CUstream(stream.0))))
        }
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        target: Address,
        pattern: Pattern,
        count: usize,
    ) -> Result<()> {
        let stream = CUstream(stream.0);
        // SAFETY: the range is live and aligned.
        unsafe {
            match pattern {
                Pattern::U8(value) => {
                    within!(self, call!(cuMemsetD8Async(target, value, count, stream)))
                }
                Pattern::U16(value) => {
                    within!(self, call!(cuMemsetD16Async(target, value, count, stream)))
                }
                Pattern::U32(value) => {
                    within!(self, call!(cuMemsetD32Async(target, value, count, stream)))
                }
            }
        }
    }
}
