//! Owned, typed device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use super::allocation::{Allocation, byte_size};
use super::{AsView, AsViewMut, View, ViewMut};
use crate::backend::Address;
use crate::{Context, Result, Stream};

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
    allocation: Arc<Allocation>,
    address: Address,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl Stream {
    /// A buffer of `len` elements with arbitrary contents.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let allocation = Allocation::new(self.context(), byte_size::<T>(len)?)?;
        Ok(Buffer { address: allocation.address(), allocation, len, element: PhantomData })
    }

    /// A buffer of `len` zeroed elements.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer, T::zeroed())?;
        Ok(buffer)
    }
}

impl<T: Pod> Buffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.allocation.context
    }

    /// The elements in `range`, for reading.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.as_view().slice(range)
    }

    /// The elements in `range`, for writing.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.slice(range).map(ViewMut)
    }
}

impl<T: Pod> AsView for Buffer<T> {
    type Element = T;

    #[inline]
    fn as_view(&self) -> View<'_, T> {
        View::new(&self.allocation, self.address, self.len)
    }
}

impl<T: Pod> AsViewMut for Buffer<T> {
    #[inline]
    fn as_view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut(self.as_view())
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_view().describe("Buffer", f)
    }
}
