//! Copies and fills.

use std::ffi::c_uint;
use std::mem::MaybeUninit;

use polygpu_sys::cuda::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{self, call, within};
use crate::backend::{Address, Copies, Pattern, Place, Rectangle, StreamHandle, pointer};

impl Copies for Context {
    fn repeat_row_image(&self) -> Option<&'static [u8]> {
        Some(include_bytes!("repeat_row.ptx"))
    }

    unsafe fn upload(&self, stream: StreamHandle, target: Address, source: &[u8]) -> Result<()> {
        if self.defer_upload(stream, target, source) {
            return Ok(());
        }
        let (stream, _current) = (self.flushed(stream)?, self.enter()?);
        // SAFETY: the plural query takes any address, and gives 0 for ordinary memory. The copy's
        // ranges are live, and its source is finished with before the return.
        unsafe {
            let is_pinned = || {
                let (mut attribute, mut memory_type) =
                    (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0 as c_uint);
                let (mut value, start) =
                    ((&raw mut memory_type).cast(), source.as_ptr() as CUdeviceptr);
                call!(self.api, cuPointerGetAttributes(1, &mut attribute, &mut value, start))?;
                Ok(memory_type != 0)
            };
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
            vendor::upload_borrowed(source, is_pinned, enqueue, synchronize)
        }
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        target: &mut [MaybeUninit<u8>],
        source: Address,
    ) -> Result<()> {
        let (stream, _current) = (self.flushed(stream)?, self.enter()?);
        self.note_host_wait();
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
        target: Place,
        source: Place,
        bytes: usize,
    ) -> Result<()> {
        if self.defer_copy(stream, target, source, bytes) {
            return Ok(());
        }
        let (stream, to, from) = (self.flushed(stream)?, target.address(), source.address());
        let _current = self.enter_to_queue()?;
        // SAFETY: the ranges are live.
        unsafe {
            match (target, source) {
                (Place::Pinned(_), _) => {
                    call!(self.api, cuMemcpyDtoHAsync(pointer(to), from, bytes, stream))
                }
                (_, Place::Pinned(_)) => {
                    call!(self.api, cuMemcpyHtoDAsync(to, pointer(from), bytes, stream))
                }
                _ => call!(self.api, cuMemcpyDtoDAsync(to, from, bytes, stream)),
            }
        }
    }

    unsafe fn copy_2d(
        &self,
        stream: StreamHandle,
        target: Place,
        source: Place,
        shape: Rectangle,
    ) -> Result<()> {
        let memory_type = |place| match place {
            Place::Device(_) => CU_MEMORYTYPE_DEVICE,
            Place::Pinned(_) => CU_MEMORYTYPE_HOST,
        };
        // The memory type says which of a side's two addresses counts.
        let copy = CUDA_MEMCPY2D {
            srcMemoryType: memory_type(source),
            srcHost: pointer(source.address()),
            srcDevice: source.address(),
            srcPitch: shape.source_pitch,
            dstMemoryType: memory_type(target),
            dstHost: pointer(target.address()),
            dstDevice: target.address(),
            dstPitch: shape.target_pitch,
            WidthInBytes: shape.width,
            Height: shape.rows,
            ..Default::default()
        };
        let stream = self.flushed(stream)?;
        // SAFETY: every row is live.
        unsafe { within!(self, call!(cuMemcpy2DAsync(&copy, stream))) }
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        target: Address,
        pattern: Pattern,
        count: usize,
    ) -> Result<()> {
        if self.defer_fill(stream, target, pattern, count) {
            return Ok(());
        }
        let stream = self.flushed(stream)?;
        let _current = self.enter_to_queue()?;
        // SAFETY: the range is live and aligned.
        unsafe {
            match pattern {
                Pattern::U8(value) => {
                    call!(self.api, cuMemsetD8Async(target, value, count, stream))
                }
                Pattern::U16(value) => {
                    call!(self.api, cuMemsetD16Async(target, value, count, stream))
                }
                Pattern::U32(value) => {
                    call!(self.api, cuMemsetD32Async(target, value, count, stream))
                }
            }
        }
    }
}
