//! Slices of a device's memory, and views of them.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use polygpu::{Error, ErrorKind};

use super::storage::{Memory, Region, Storage};
use super::{
    CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, DriverError, Result,
    SyncOnDrop, ValidAsZeroBits,
};
use crate::driver::sys::CUdeviceptr;

/// Elements in a device's memory. It may be dropped while work on it is queued.
#[derive(Debug)]
pub struct CudaSlice<T> {
    pub(super) storage: Storage,
    len: usize,
    elements: PhantomData<fn() -> T>,
}

/// A range of a [`CudaSlice`].
#[derive(Debug)]
pub struct CudaView<'a, T> {
    pub(super) region: Region<'a>,
    len: usize,
    elements: PhantomData<fn() -> T>,
}

/// A range of a [`CudaSlice`] that may be written.
#[derive(Debug)]
pub struct CudaViewMut<'a, T>(pub(super) CudaView<'a, T>);

pub(super) fn byte_size<T>(len: usize) -> polygpu::Result<usize> {
    let too_many = || Error::new(ErrorKind::OutOfMemory, format!("no memory holds {len} elements"));
    len.checked_mul(size_of::<T>()).ok_or_else(too_many)
}

impl CudaStream {
    /// A slice without elements.
    pub fn null<T>(self: &Arc<Self>) -> Result<CudaSlice<T>> {
        Ok(CudaSlice::new(Memory::Device(self.inner.alloc(0)?), 0, self))
    }

    /// A slice with arbitrary contents.
    ///
    /// # Safety
    /// No element is read before it is written.
    #[inline]
    pub unsafe fn alloc<T: DeviceRepr>(self: &Arc<Self>, len: usize) -> Result<CudaSlice<T>> {
        Ok(CudaSlice::new(self.memory(byte_size::<T>(len)?)?, len, self))
    }

    fn memory(&self, bytes: usize) -> polygpu::Result<Memory> {
        self.queue().alloc(bytes).map(Memory::Device)
    }

    /// A slice of zeros.
    pub fn alloc_zeros<T: DeviceRepr + ValidAsZeroBits>(
        self: &Arc<Self>,
        len: usize,
    ) -> Result<CudaSlice<T>> {
        Ok(CudaSlice::new(Memory::Device(self.queue().zeros(byte_size::<T>(len)?)?), len, self))
    }
}

impl<T> CudaSlice<T> {
    #[inline]
    pub(super) fn new(memory: Memory, len: usize, stream: &Arc<CudaStream>) -> Self {
        Self { storage: Storage::new(memory, stream), len, elements: PhantomData }
    }

    /// All of it.
    #[inline]
    pub fn as_view(&self) -> CudaView<'_, T> {
        CudaView::whole(&self.storage, self.len)
    }

    /// The size of its elements.
    pub fn num_bytes(&self) -> usize {
        DeviceSlice::num_bytes(self)
    }

    /// The stream that allocated it.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.storage.stream
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream().context()
    }

    /// The number of its device.
    pub fn ordinal(&self) -> usize {
        self.context().ordinal()
    }
}

impl<T: DeviceRepr> CudaSlice<T> {
    /// A copy, made on its stream.
    pub fn try_clone(&self) -> Result<Self> {
        self.stream().clone_dtod(self)
    }
}

impl<T: DeviceRepr> Clone for CudaSlice<T> {
    fn clone(&self) -> Self {
        self.try_clone().expect("copying a slice failed")
    }
}

impl<T: DeviceRepr> TryFrom<CudaSlice<T>> for Vec<T> {
    type Error = DriverError;

    fn try_from(slice: CudaSlice<T>) -> Result<Self> {
        slice.stream().clone_dtoh(&slice)
    }
}

impl<'a, T> CudaView<'a, T> {
    #[inline]
    pub(super) fn whole(storage: &'a Storage, len: usize) -> Self {
        Self { region: Region { storage, offset: 0 }, len, elements: PhantomData }
    }

    #[inline]
    fn as_view(&self) -> Self {
        Self { ..*self }
    }

    #[inline]
    fn part(&self, range: impl RangeBounds<usize>) -> Option<Self> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.checked_add(1)?,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.checked_add(1)?,
            Bound::Excluded(&index) => index,
            Bound::Unbounded => self.len,
        };
        let len = end.checked_sub(start).filter(|_| end <= self.len)?;
        Some(Self {
            region: Region { offset: self.region.offset + start * size_of::<T>(), ..self.region },
            len,
            ..*self
        })
    }

    fn cast<S>(&self, len: usize) -> Option<CudaView<'a, S>> {
        let fits = len.checked_mul(size_of::<S>())? <= self.num_bytes();
        fits.then_some(CudaView { region: self.region, len, elements: PhantomData })
    }

    /// Its ranges of `len` elements.
    ///
    /// # Panics
    /// If `len` does not divide its length.
    pub fn chunks_exact(&self, len: usize) -> impl Iterator<Item = Self> + use<'a, T> {
        assert!(len > 0 && self.len.is_multiple_of(len), "{len} does not divide {}", self.len);
        let whole = self.as_view();
        (0..self.len / len).map(move |index| whole.slice(index * len..(index + 1) * len))
    }

    /// [`DevicePtr::device_ptr`], with a guard that may outlive the view.
    pub fn view_ptr(self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.region.lend(stream)
    }
}

impl<'a, T> CudaViewMut<'a, T> {
    /// All of it, for reading.
    #[inline]
    pub fn as_view(&self) -> CudaView<'_, T> {
        self.0.as_view()
    }

    /// The same, for as long as it was borrowed.
    pub fn into_view(self) -> CudaView<'a, T> {
        self.0
    }

    /// As [`CudaView::chunks_exact`].
    pub fn chunks_exact_mut(self, len: usize) -> impl Iterator<Item = Self> {
        self.0.chunks_exact(len).map(Self)
    }

    /// As [`CudaView::view_ptr`].
    pub fn view_ptr(self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.view_ptr(stream)
    }

    /// Likewise.
    pub fn view_ptr_mut(self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.view_ptr(stream)
    }
}

/// What all kinds of slice have. Views of one live for `$view`.
macro_rules! readable {
    ($type:ty, $view:lifetime $(, $own:lifetime)?) => {
        impl<$($own,)? T> $type {
            /// How many elements it has.
            #[inline]
            pub fn len(&self) -> usize {
                self.as_view().len
            }

            /// Whether it has none.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// A range of it, if that lies within it.
            #[inline]
            pub fn try_slice(&self, range: impl RangeBounds<usize>) -> Option<CudaView<$view, T>> {
                self.as_view().part(range)
            }

            /// The same, or a panic.
            #[inline]
            #[track_caller]
            pub fn slice(&self, range: impl RangeBounds<usize>) -> CudaView<$view, T> {
                self.try_slice(range).expect("the range lies outside the slice")
            }

            /// The elements before `index` and the rest, if it has that many.
            pub fn try_split_at(&self, index: usize) -> Option<(CudaView<$view, T>, CudaView<$view, T>)> {
                self.try_slice(..index).zip(self.try_slice(index..))
            }

            /// The same, or a panic.
            #[track_caller]
            pub fn split_at(&self, index: usize) -> (CudaView<$view, T>, CudaView<$view, T>) {
                (self.slice(..index), self.slice(index..))
            }

            /// Its first bytes as `len` elements of another type, if it has that many.
            ///
            /// # Safety
            /// They are valid values of that type.
            pub unsafe fn transmute<S>(&self, len: usize) -> Option<CudaView<$view, S>> {
                self.as_view().cast(len)
            }
        }

        impl<$($own,)? T> DeviceSlice<T> for $type {
            #[inline]
            fn len(&self) -> usize {
                self.as_view().len
            }

            fn stream(&self) -> &Arc<CudaStream> {
                &self.as_view().region.storage.stream
            }
        }

        impl<$($own,)? T> DevicePtr<T> for $type {
            #[inline]
            fn device_ptr<'b>(&'b self, stream: &'b CudaStream) -> (CUdeviceptr, SyncOnDrop<'b>) {
                self.as_view().region.lend(stream)
            }

            #[inline]
            fn region(&self) -> Option<Region<'_>> {
                Some(self.as_view().region)
            }
        }
    };
}

/// What those have that may be written.
macro_rules! writable {
    ($type:ty) => {
        impl<T> $type {
            /// All of it, for writing.
            pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
                CudaViewMut(self.as_view())
            }

            /// [`try_slice`](Self::try_slice), for writing.
            pub fn try_slice_mut(
                &mut self,
                range: impl RangeBounds<usize>,
            ) -> Option<CudaViewMut<'_, T>> {
                self.try_slice(range).map(CudaViewMut)
            }

            /// The same, or a panic.
            #[inline]
            #[track_caller]
            pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> CudaViewMut<'_, T> {
                CudaViewMut(self.slice(range))
            }

            /// [`try_split_at`](Self::try_split_at), for writing.
            pub fn try_split_at_mut(
                &mut self,
                index: usize,
            ) -> Option<(CudaViewMut<'_, T>, CudaViewMut<'_, T>)> {
                self.try_split_at(index)
                    .map(|(front, back)| (CudaViewMut(front), CudaViewMut(back)))
            }

            /// The same, or a panic.
            #[track_caller]
            pub fn split_at_mut(
                &mut self,
                index: usize,
            ) -> (CudaViewMut<'_, T>, CudaViewMut<'_, T>) {
                (CudaViewMut(self.slice(..index)), CudaViewMut(self.slice(index..)))
            }

            /// [`transmute`](Self::transmute), for writing.
            ///
            /// # Safety
            /// What is there and what is written are valid values of both types.
            pub unsafe fn transmute_mut<S>(&mut self, len: usize) -> Option<CudaViewMut<'_, S>> {
                self.as_view().cast(len).map(CudaViewMut)
            }
        }

        impl<T> DevicePtrMut<T> for $type {
            #[inline]
            fn device_ptr_mut<'b>(
                &'b mut self,
                stream: &'b CudaStream,
            ) -> (CUdeviceptr, SyncOnDrop<'b>) {
                self.as_view().region.lend(stream)
            }

            #[inline]
            fn region_mut(&self) -> Option<Region<'_>> {
                self.region()
            }
        }
    };
}

readable!(CudaSlice<T>, '_);
readable!(CudaView<'a, T>, 'a, 'a);
readable!(CudaViewMut<'_, T>, '_);
readable!(super::UnifiedSlice<T>, '_);
writable!(CudaSlice<T>);
writable!(CudaViewMut<'_, T>);
writable!(super::UnifiedSlice<T>);
