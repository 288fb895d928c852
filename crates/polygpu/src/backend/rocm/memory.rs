//! Device memory and copies.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use polygpu_sys::hip::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{self, call, get, release, within};
use crate::backend::{Address, Memory, Pattern, StreamHandle};

pub(super) fn pointer(address: Address) -> *mut c_void {
    address as usize as *mut c_void
}

impl Memory for Context {
    fn free_memory(&self) -> Result<usize> {
        // SAFETY: the outputs are locals.
        unsafe { within!(self, get!(hipMemGetInfo(&mut 0))) }
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        // SAFETY: the output is a local.
        unsafe { within!(self, get!(hipMalloc(bytes))) }
            .map(|address: *mut c_void| address as Address)
    }

    unsafe fn free(&self, address: Address, _: usize) -> Result<()> {
        // SAFETY: the allocation is live and unused.
        unsafe { release!(self, hipFree(pointer(address))) }
    }

    unsafe fn upload(&self, stream: StreamHandle, target: Address, source: &[u8]) -> Result<()> {
        let (_current, stream) = (self.enter()?, hipStream_t(stream.0));
        // SAFETY: the plural query takes any address, where the singular one fails on ordinary
        // memory. The copy's ranges are live, and its source is finished with before the return.
        unsafe {
            let found: hipPointerAttribute_t =
                get!(self.api, hipPointerGetAttributes(source.as_ptr().cast()))?;
            vendor::upload_borrowed(
                source,
                found.kind != hipMemoryTypeUnregistered,
                |bytes| {
                    call!(
                        self.api,
                        hipMemcpyHtoDAsync(
                            pointer(target),
                            bytes.as_ptr().cast(),
                            bytes.len(),
                            stream
                        )
                    )
                },
                || call!(self.api, hipStreamSynchronize(stream)),
            )
        }
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        target: &mut [MaybeUninit<u8>],
        source: Address,
    ) -> Result<()> {
        let (_current, stream) = (self.enter()?, hipStream_t(stream.0));
        // SAFETY: the ranges are live, and the copy has finished before the return.
        unsafe {
            call!(
                self.api,
                hipMemcpyDtoHAsync(
                    target.as_mut_ptr().cast(),
                    pointer(source),
                    target.len(),
                    stream
                )
            )?;
            call!(self.api, hipStreamSynchronize(stream))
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
            within!(
                self,
                call!(hipMemcpyDtoDAsync(
                    pointer(target),
                    pointer(source),
                    bytes,
                    hipStream_t(stream.0)
                ))
            )
        }
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        target: Address,
        pattern: Pattern,
        count: usize,
    ) -> Result<()> {
        let (target, stream) = (pointer(target), hipStream_t(stream.0));
        // SAFETY: the range is live and aligned.
        unsafe {
            match pattern {
                Pattern::U8(value) => {
                    within!(self, call!(hipMemsetD8Async(target, value, count, stream)))
                }
                Pattern::U16(value) => {
                    within!(self, call!(hipMemsetD16Async(target, value, count, stream)))
                }
                Pattern::U32(value) => {
                    within!(self, call!(hipMemsetD32Async(target, value as c_int, count, stream)))
                }
            }
        }
    }
}
