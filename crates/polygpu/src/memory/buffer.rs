//! Owned, typed device memory.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::View;
use super::allocation::{Allocation, byte_size};
use super::view::owner_methods;
use crate::Result;
use crate::backend::MemoryKind;
use crate::runtime::Context;

/// An array of `T` in device memory. Any stream of its context can use it.
///
/// It may be dropped while work on it is in flight: the memory is reused only after that work.
///
/// ```
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let mut buffer = stream.upload(&[1u32, 2, 3, 4])?;
/// stream.fill(&mut buffer.slice_mut(2..)?, 0)?;
/// assert_eq!(stream.download(&buffer)?, [1, 2, 0, 0]);
/// # Ok::<(), polygpu::Error>(())
/// ```
pub struct Buffer<T> {
    pub(crate) allocation: Arc<Allocation>,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Buffer<T> {
    /// `allocation` has room for `len` elements.
    #[inline]
    pub(crate) fn new(allocation: Arc<Allocation>, len: usize) -> Self {
        Self { allocation, len, element: PhantomData }
    }
}

impl Context {
    /// A buffer of `len` elements with arbitrary contents, straight from the driver and of exactly
    /// that size. Dropped, it goes back to the driver and not into the cache.
    pub fn alloc_uncached<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = byte_size::<T>(len)?;
        let allocation = Allocation::uncached(self, MemoryKind::Device, bytes)?;
        if self.native().is_checked() {
            super::fresh::poison_now(&allocation, bytes)?;
        }
        Ok(Buffer::new(allocation, len))
    }
}

owner_methods!(Buffer, |buffer| View::whole(&buffer.allocation, buffer.len));
