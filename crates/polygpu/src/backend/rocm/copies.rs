//! Copies and fills.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use polygpu_sys::hip::*;

use super::context::Context;
use super::{captures, managed};
use crate::backend::vendor::{self, call, get, within};
use crate::backend::{
    Address, Copies, Memory, PROMPT_UPLOAD_BYTES, Pattern, Place, Rectangle, StreamHandle, pointer,
};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

fn is_refusal(outcome: &Result<()>) -> bool {
    outcome.as_ref().err().and_then(Error::native_code) == Some(hipErrorInvalidValue.0)
}

impl Copies for Context {
    fn pinned_fill_waits(&self) -> bool {
        self.api.quirks.host_fill_waits
    }

    unsafe fn upload(&self, stream: StreamHandle, target: Address, source: &[u8]) -> Result<()> {
        let (quirks, bytes) = (self.api.quirks, source.len());
        // SAFETY: the caller vouches for the stream and the target, and so little fits a relay.
        unsafe {
            if bytes <= PROMPT_UPLOAD_BYTES && quirks.small_upload_waits {
                return self.upload_by_slot(stream, target, source);
            }
            if bytes <= PROMPT_UPLOAD_BYTES
                && quirks.managed_copy_waits
                && managed::is_host(Place::Device(target))
                && let Some(relay) = self.relay(stream)?
            {
                let block = lock(&relay);
                self.upload_directly(stream, *block, source)?;
                return self.copy_row(stream, Place::Device(target), Place::Device(*block), bytes);
            }
            self.upload_directly(stream, target, source)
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
        let row = Rectangle { width: bytes, rows: 1, source_pitch: bytes, target_pitch: bytes };
        // SAFETY: as the caller promises. The pitch of a single row never reaches HIP.
        unsafe { self.copy_2d(stream, target, source, row) }
    }

    unsafe fn copy_2d(
        &self,
        stream: StreamHandle,
        target: Place,
        source: Place,
        shape: Rectangle,
    ) -> Result<()> {
        let would_wait = self.api.quirks.managed_copy_waits
            && managed::is_host(target)
            && managed::is_host(source)
            && !captures::is_capturing(stream);
        // SAFETY: as the caller promises.
        unsafe {
            if would_wait {
                return self.copy_by_relay(stream, target, source, shape);
            }
            self.queue(stream, || self.copy_directly(stream, target, source, shape))
        }
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        target: Address,
        pattern: Pattern,
        count: usize,
    ) -> Result<()> {
        // SAFETY: as the caller promises. A fill that is refused has queued nothing.
        unsafe {
            self.queue(stream, || {
                let whole = self.fill_directly(stream, target, pattern, count);
                if self.api.quirks.refuses_spanning_fill && is_refusal(&whole) {
                    return self.fill_each_mapping(stream, target, pattern, count);
                }
                whole
            })
        }
    }
}

/// Each of these asks of its caller what the trait's method of that kind does.
impl Context {
    /// Uploads from pinned memory of our own, which no release waits for.
    unsafe fn upload_by_slot(
        &self,
        stream: StreamHandle,
        target: Address,
        source: &[u8],
    ) -> Result<()> {
        // SAFETY: the slot is ours and has the room, and is marked as busy until it has been read.
        unsafe {
            let slot = match self.take_slot(source.len()) {
                Ok(slot) => slot,
                Err(error) if error.kind() == ErrorKind::DeviceFault => return Err(error),
                // Without pinned memory, waiting is better than failing.
                Err(_) => return self.upload_directly(stream, target, source),
            };
            pointer::<u8>(slot.bytes()).copy_from_nonoverlapping(source.as_ptr(), source.len());
            let queued = self
                .copy_row(stream, Place::Device(target), Place::Pinned(slot.bytes()), source.len())
                .and_then(|()| self.mark(&slot, stream));
            self.give_slot(slot);
            queued
        }
    }

    unsafe fn upload_directly(
        &self,
        stream: StreamHandle,
        target: Address,
        source: &[u8],
    ) -> Result<()> {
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

    unsafe fn copy_row(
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

    pub(super) unsafe fn copy_directly(
        &self,
        stream: StreamHandle,
        target: Place,
        source: Place,
        shape: Rectangle,
    ) -> Result<()> {
        if shape.rows == 1 {
            // SAFETY: the row is live.
            return unsafe { self.copy_row(stream, target, source, shape.width) };
        }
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
        if !is_refusal(&whole) {
            return whole;
        }
        (0..rows).try_for_each(|row| {
            let (to, from) = (target.offset(row * target_pitch), source.offset(row * source_pitch));
            // SAFETY: the row is live.
            unsafe { self.copy_row(stream, to, from, width) }
        })
    }

    unsafe fn fill_each_mapping(
        &self,
        stream: StreamHandle,
        mut target: Address,
        pattern: Pattern,
        count: usize,
    ) -> Result<()> {
        let width = match pattern {
            Pattern::U8(_) => 1,
            Pattern::U16(_) => 2,
            Pattern::U32(_) => 4,
        };
        let end = target + count as Address * width;
        while target < end {
            let mapping_end = self.pointer_info(target)?.map(|found| found.range.end);
            let next = mapping_end.filter(|&next| next > target).map_or(end, |next| next.min(end));
            // SAFETY: it is a part of the caller's range. Mappings end on pages, so it is aligned.
            unsafe {
                self.fill_directly(stream, target, pattern, ((next - target) / width) as usize)
            }?;
            target = next;
        }
        Ok(())
    }

    unsafe fn fill_directly(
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
