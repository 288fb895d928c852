//! The stack and the heap of kernels. Both are fixed, and larger than a GPU's are at first.

use super::HostContext;
use super::abi::STACK_BYTES;
use crate::backend::{KernelLimit, KernelLimits};
use crate::{Error, Result};

impl KernelLimits for HostContext {
    fn kernel_limit(&self, limit: KernelLimit) -> Result<usize> {
        Ok(match limit {
            // Images have this size compiled in.
            KernelLimit::Stack => STACK_BYTES,
            // It is the process's own.
            KernelLimit::Heap => isize::MAX as usize,
        })
    }

    fn set_kernel_limit(&self, limit: KernelLimit, bytes: usize) -> Result<()> {
        let fixed = self.kernel_limit(limit)?;
        if bytes > fixed {
            return Err(Error::invalid(format!("the host backend's is fixed at {fixed} bytes")));
        }
        Ok(())
    }
}
