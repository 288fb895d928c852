//! Working beside other libraries.

use polygpu_sys::hip::*;

use super::context::Context;
use crate::backend::vendor::within;
use crate::backend::{Address, Foreign, StreamHandle, address, pointer};
use crate::{Error, ErrorKind, Result};

/// `hipStreamPerThread`.
const PER_THREAD: usize = 2;

impl Foreign for Context {
    fn while_current(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.enter().map(|_current| work())
    }

    fn queue_kernels(&self, stream: StreamHandle, work: &mut dyn FnMut()) -> Result<()> {
        self.queue(stream, || self.while_current(work))
    }

    unsafe fn check_stream(&self, stream: StreamHandle) -> Result<()> {
        // 1 is `hipStreamLegacy`, which not every call of every release takes.
        if (1..=PER_THREAD).contains(&stream.0.addr()) {
            return Err(Error::invalid(
                "of HIP's default streams, only the null one can be borrowed",
            ));
        }
        let mut device = -1;
        // SAFETY: the stream is live, and the output is a local.
        unsafe { within!(self, call!(hipStreamGetDevice(hipStream_t(stream.0), &mut device))) }?;
        (device == self.device).then_some(()).ok_or_else(|| {
            Error::new(ErrorKind::WrongContext, format!("the stream belongs to device {device}"))
        })
    }

    fn pinned_on_device(&self, host: Address) -> Result<Address> {
        // SAFETY: HIP only looks the address up, and the output is a local.
        unsafe { within!(self, get!(hipHostGetDevicePointer(pointer(host), 0))) }
            .map(|mapped: *mut std::ffi::c_void| address(mapped))
    }

    fn synchronize_foreign(&self) -> Result<()> {
        // SAFETY: it takes nothing.
        unsafe { within!(self, call!(hipDeviceSynchronize())) }
    }
}
