//! The stack and the heap of kernels.

use polygpu_sys::cuda::*;

use super::burst::forget_kernels;
use super::context::Context;
use crate::backend::vendor::within;
use crate::backend::{KernelLimit, KernelLimits};
use crate::{ErrorKind, Result};

fn name(limit: KernelLimit) -> CUlimit {
    match limit {
        KernelLimit::Stack => CU_LIMIT_STACK_SIZE,
        KernelLimit::Heap => CU_LIMIT_MALLOC_HEAP_SIZE,
    }
}

impl KernelLimits for Context {
    fn kernel_limit(&self, limit: KernelLimit) -> Result<usize> {
        // SAFETY: the output is a local.
        unsafe { within!(self, get!(cuCtxGetLimit(name(limit)))) }
    }

    fn set_kernel_limit(&self, limit: KernelLimit, bytes: usize) -> Result<()> {
        self.await_bursts();
        forget_kernels();
        // SAFETY: the driver checks the size.
        unsafe { within!(self, call!(cuCtxSetLimit(name(limit), bytes))) }.map_err(|error| {
            if error.native_code() != Some(CUDA_ERROR_INVALID_VALUE.0) {
                return error;
            }
            error.with_kind(ErrorKind::InvalidArgument).with_advice(match limit {
                KernelLimit::Stack => "a thread has at most 512 KiB of local memory",
                KernelLimit::Heap => {
                    "set it before the first launch of a kernel that uses the heap"
                }
            })
        })
    }
}
