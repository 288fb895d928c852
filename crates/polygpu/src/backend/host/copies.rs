//! Copies and fills.

use std::mem::MaybeUninit;

use super::HostContext;
use super::operation::{self, Operation};
use crate::Result;
use crate::backend::{
    Address, Copies, PROMPT_UPLOAD_BYTES, Pattern, Place, Rectangle, StreamHandle, address,
};

impl HostContext {
    /// Makes a small copy at once if the stream is idle, which saves two thread switches.
    ///
    /// # Safety
    ///
    /// The stream and both ranges are live, and the ranges do not overlap.
    unsafe fn copy_now(
        stream: StreamHandle,
        target: Address,
        source: Address,
        bytes: usize,
    ) -> bool {
        // SAFETY: as the caller promises.
        bytes <= PROMPT_UPLOAD_BYTES
            && unsafe { Self::queue(stream).run_if_idle(|| operation::copy(target, source, bytes)) }
    }
}

impl Copies for HostContext {
    unsafe fn upload(&self, stream: StreamHandle, target: Address, source: &[u8]) -> Result<()> {
        let (from, bytes) = (address(source.as_ptr()), source.len());
        // SAFETY: the caller keeps the target alive. The source is copied, or waited for.
        unsafe {
            let queue = Self::queue(stream);
            if bytes > PROMPT_UPLOAD_BYTES {
                queue.submit(Operation::Copy { target, source: from, bytes }).wait();
            } else if !Self::copy_now(stream, target, from, bytes) {
                queue.submit(Operation::Write { target, bytes: source.into() });
            }
        }
        Ok(())
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        target: &mut [MaybeUninit<u8>],
        source: Address,
    ) -> Result<()> {
        let bytes = target.len();
        let target = address(target.as_mut_ptr());
        // SAFETY: the source is live, and the target stays borrowed until the copy has finished.
        unsafe {
            if !Self::copy_now(stream, target, source, bytes) {
                Self::queue(stream).submit(Operation::Copy { target, source, bytes }).wait();
            }
        }
        self.fault.check()
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        target: Place,
        source: Place,
        bytes: usize,
    ) -> Result<()> {
        let (target, source) = (target.address(), source.address());
        // SAFETY: the caller keeps the stream and both ranges alive.
        unsafe { Self::queue(stream).submit(Operation::Copy { target, source, bytes }) };
        Ok(())
    }

    unsafe fn copy_2d(
        &self,
        stream: StreamHandle,
        target: Place,
        source: Place,
        shape: Rectangle,
    ) -> Result<()> {
        let (target, source) = (target.address(), source.address());
        // SAFETY: the caller keeps the stream and every row alive.
        unsafe { Self::queue(stream).submit(Operation::Copy2d { target, source, shape }) };
        Ok(())
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        target: Address,
        pattern: Pattern,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps the stream and the range alive.
        unsafe { Self::queue(stream).submit(Operation::Fill { target, pattern, count }) };
        Ok(())
    }
}
