//! The stack and the heap of kernels. HIP keeps both for the device.

use polygpu_sys::hip::*;

use super::context::Context;
use crate::backend::vendor::within;
use crate::backend::{KernelLimit, KernelLimits};
use crate::{ErrorKind, Result};

fn name(limit: KernelLimit) -> hipLimit_t {
    match limit {
        KernelLimit::Stack => hipLimitStackSize,
        KernelLimit::Heap => hipLimitMallocHeapSize,
    }
}

impl KernelLimits for Context {
    fn kernel_limit(&self, limit: KernelLimit) -> Result<usize> {
        // SAFETY: the output is a local.
        unsafe { within!(self, get!(hipDeviceGetLimit(name(limit)))) }
    }

    fn set_kernel_limit(&self, limit: KernelLimit, bytes: usize) -> Result<()> {
        // SAFETY: HIP checks the size.
        unsafe { within!(self, call!(hipDeviceSetLimit(name(limit), bytes))) }.map_err(|error| {
            if error.native_code() != Some(hipErrorInvalidValue.0) {
                return error;
            }
            error.with_kind(ErrorKind::InvalidArgument).with_advice(match limit {
                KernelLimit::Stack => "ask for less than 128 KiB",
                KernelLimit::Heap => "ask for less than the device's memory",
            })
        })
    }
}
