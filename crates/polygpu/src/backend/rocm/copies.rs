//! Copies and fills.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use polygpu_sys::hip::*;

use super::context::Context;
use crate::backend::vendor::{self, call, get, within};
use crate::backend::{Address, Copies, Pattern, Place, Rectangle, StreamHandle, pointer};
use crate::{Error, Result};

impl Copies for Context {
    unsafe fn upload(&self, stream: StreamHandle, target: Address, source: &[u8]) -> Result<()> {
        let (_current, stream) = (self.enter()?, hipStream_t(stream.0));
        // SAFETY: the plural query takes any address, where the singular one fails on ordinary
        // memory. The copy's ranges are live, and its source is finished with before the return.
        unsafe {
            vendor::upload_borrowed(
                source,
                || {
                    get!(self.api, hipPointerGetAttributes(source.as_ptr().cast()))
                        .map(|found: hipPointerAttribute_t| found.kind != hipMemoryTypeUnregistered)
                },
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
        target: Place,
        source: Place,
        bytes: usize,
    ) -> Result<()> {
        let (stream, to, from) =
            (hipStream_t(stream.0), pointer(target.address()), pointer(source.address()));
        // SAFETY: the ranges are live.
        unsafe {
            match (target, source) {
                (Place::Pinned(_), _) => {
                    within!(self, call!(hipMemcpyDtoHAsync(to, from, bytes, stream)))
                }
                (_, Place::Pinned(_)) => {
                    within!(self, call!(hipMemcpyHtoDAsync(to, from, bytes, stream)))
                }
                _ => within!(self, call!(hipMemcpyDtoDAsync(to, from, bytes, stream))),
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
        let kind = match (target, source) {
            (Place::Pinned(_), _) => hipMemcpyDeviceToHost,
            (_, Place::Pinned(_)) => hipMemcpyHostToDevice,
            _ => hipMemcpyDeviceToDevice,
        };
        let Rectangle { width, rows, source_pitch, target_pitch } = shape;
        let (to, from) = (pointer(target.address()), pointer(source.address()));
        // SAFETY: every row is live.
        let whole = unsafe {
            within!(
                self,
                call!(hipMemcpy2DAsync(
                    to,
                    target_pitch,
                    from,
                    source_pitch,
                    width,
                    rows,
                    kind,
                    hipStream_t(stream.0)
                ))
            )
        };
        // 6.4 refuses a rectangle that spans mappings, and queues nothing. Plain copies may span.
        if whole.as_ref().err().and_then(Error::native_code) != Some(hipErrorInvalidValue.0) {
            return whole;
        }
        let advance = |place, bytes: usize| match place {
            Place::Device(start) => Place::Device(start + bytes as Address),
            Place::Pinned(start) => Place::Pinned(start + bytes as Address),
        };
        (0..rows).try_for_each(|row| {
            let (to, from) =
                (advance(target, row * target_pitch), advance(source, row * source_pitch));
            // SAFETY: the row is live.
            unsafe { self.copy(stream, to, from, width) }
        })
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
