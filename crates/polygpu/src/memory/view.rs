//! Borrowed ranges of device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;

use super::{Access, Allocation, DevicePtr};
use crate::backend::{Address, MemoryKind, Place};
use crate::order::Effect;
use crate::runtime::Context;
use crate::{Error, Result};

/// Memory that a device can read: a buffer, a view, or your own type around one.
pub trait AsView {
    /// The type of its elements.
    type Element: Pod;

    /// All of it, for reading.
    fn as_view(&self) -> View<'_, Self::Element>;
}

/// Memory that a device can also write.
pub trait AsViewMut: AsView {
    /// All of it, for writing.
    fn as_view_mut(&mut self) -> ViewMut<'_, Self::Element>;
}

/// A range of a buffer, borrowed for reading.
///
/// Ordering between streams goes by the whole buffer, not by the range. To have ranges ordered
/// apart, split the buffer into [parts](crate::Buffer::into_parts).
///
/// ```
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let buffer = stream.upload(&[1, 2, 3, 4])?;
/// let (_, back) = buffer.slice(1..)?.split_at(1)?;
/// assert_eq!(stream.download(&back)?, [3, 4]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    allocation: &'a Arc<Allocation>,
    address: Address,
    len: usize,
    /// It has all of its buffer.
    is_whole: bool,
    element: PhantomData<fn() -> T>,
}

/// A range of a buffer, borrowed for writing.
///
/// ```
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let mut buffer = stream.zeros::<i32>(4)?;
/// stream.fill(&mut buffer.slice_mut(2..)?, 7)?;
/// assert_eq!(stream.download(&buffer)?, [0, 0, 7, 7]);
/// # Ok::<(), polygpu::Error>(())
/// ```
pub struct ViewMut<'a, T>(pub(crate) View<'a, T>);

/// A view without its element type, and what an operation does to it.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub access: Access<'a>,
    pub address: Address,
    pub bytes: usize,
}

impl<'a> Region<'a> {
    /// The first `bytes` of `allocation`.
    pub fn whole(allocation: &'a Arc<Allocation>, bytes: usize, writes: bool) -> Self {
        Self { access: Access::new(allocation, writes), address: allocation.address, bytes }
    }

    /// Its start, as one side of a copy.
    #[inline]
    pub fn place(&self) -> Place {
        match self.access.allocation.kind {
            MemoryKind::Pinned => Place::Pinned(self.access.allocation.host_address(self.address)),
            _ => Place::Device(self.address),
        }
    }

    /// How many bytes lie between this and `next`, if they are few and only padding, so that one copy
    /// can write both regions.
    pub fn padding_before(&self, next: &Self) -> Option<usize> {
        let (own, other) = (self.access.allocation.root().0, next.access.allocation.root().0);
        let between = self.address + self.bytes as Address..next.address;
        let is_padding = match Arc::ptr_eq(own, other) {
            true => between.start == between.end && !self.access.allocation.is_variable,
            false => own.padding_before(other).as_ref() == Some(&between),
        };
        let bytes = next.address.checked_sub(between.start)? as usize;
        (is_padding && self.bytes > 0 && bytes <= 4096).then_some(bytes)
    }

    /// `bytes` from `offset` on, which must lie within the region.
    pub fn slice(self, offset: usize, bytes: usize) -> Self {
        debug_assert!(offset + bytes <= self.bytes);
        let mut access = self.access;
        if access.effect == Effect::Replaces && bytes < self.bytes {
            access.effect = Effect::Patches;
        }
        Self { access, address: self.address + offset as Address, bytes }
    }
}

impl<'a, T: Pod> View<'a, T> {
    #[inline]
    pub(crate) fn new(allocation: &'a Arc<Allocation>, address: Address, len: usize) -> Self {
        Self { allocation, address, len, is_whole: false, element: PhantomData }
    }

    /// A view of all that `allocation` has, which is `len` elements.
    #[inline]
    pub(crate) fn whole(allocation: &'a Arc<Allocation>, len: usize) -> Self {
        Self { is_whole: true, ..Self::new(allocation, allocation.address, len) }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The context that its memory belongs to.
    pub fn context(&self) -> &'a Context {
        &self.allocation.context
    }

    /// The address of its first element.
    pub fn device_ptr(&self) -> DevicePtr<T> {
        DevicePtr::new(self.address)
    }

    /// The elements in `range`, counted from the start of this view.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'a, T>> {
        // Wider than `usize`, so that an inclusive bound cannot overflow.
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len as u128,
        };
        if start > end || end > self.len as u128 {
            return Err(Error::invalid(format!(
                "the range {start}..{end} is not within {} elements",
                self.len
            )));
        }
        let offset = start as usize * size_of::<T>();
        let (address, len) = (self.address + offset as Address, (end - start) as usize);
        Ok(Self { address, len, is_whole: self.is_whole && len == self.len, ..*self })
    }

    /// The elements before `index`, and those from it on.
    pub fn split_at(&self, index: usize) -> Result<(Self, Self)> {
        Ok((self.slice(..index)?, self.slice(index..)?))
    }

    /// The same bytes as elements of `U`. Their number and address must suit `U`.
    pub fn cast<U: Pod>(&self) -> Result<View<'a, U>> {
        let (bytes, address) = (self.len * size_of::<T>(), self.address);
        if size_of::<U>() == 0
            || !bytes.is_multiple_of(size_of::<U>())
            || !address.is_multiple_of(align_of::<U>() as Address)
        {
            let name = std::any::type_name::<U>();
            return Err(Error::invalid(format!(
                "{bytes} bytes at {address:#x} are not whole, aligned elements of `{name}`"
            )));
        }
        let cast = View::new(self.allocation, address, bytes / size_of::<U>());
        Ok(View { is_whole: self.is_whole, ..cast })
    }

    /// The same elements, for writing, although they are shared. It is for an interface that passes
    /// its outputs by shared reference. Work on the result is ordered as any write is.
    ///
    /// # Safety
    /// The memory is not read-only, as an imported tensor may be. No copy is given the result as its
    /// target, and a view of any of the same bytes as its source.
    #[inline]
    pub unsafe fn assume_mut(self) -> ViewMut<'a, T> {
        ViewMut(self)
    }

    #[inline]
    pub(crate) fn region(&self, writes: bool) -> Region<'a> {
        let access = Access::new(self.allocation, writes);
        Region { access, address: self.address, bytes: self.len * size_of::<T>() }
    }

    /// As the target of an operation that writes all of it.
    #[inline]
    pub(crate) fn target(&self) -> Region<'a> {
        let mut region = self.region(true);
        if self.is_whole {
            region.access.effect = Effect::Replaces;
        }
        region
    }

    pub(crate) fn describe(&self, kind: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, device) = (std::any::type_name::<T>(), self.allocation.context.device());
        write!(f, "{kind}([{name}; {}] at {:#x} on {device})", self.len, self.address)
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The context that its memory belongs to.
    pub fn context(&self) -> &'a Context {
        self.0.context()
    }

    /// The address of its first element.
    pub fn device_ptr(&self) -> DevicePtr<T> {
        self.0.device_ptr()
    }

    /// The elements in `range`, for reading.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.0.slice(range)
    }

    /// The elements in `range`, for writing.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.0.slice(range).map(ViewMut)
    }

    /// The elements before `index`, and those from it on.
    pub fn split_at(self, index: usize) -> Result<(Self, Self)> {
        self.0.split_at(index).map(|(before, after)| (ViewMut(before), ViewMut(after)))
    }

    /// The same bytes as elements of `U`. Their number and address must suit `U`.
    pub fn cast<U: Pod>(self) -> Result<ViewMut<'a, U>> {
        self.0.cast().map(ViewMut)
    }

    /// As the target of a copy or a fill, which writes all of it.
    #[inline]
    pub(crate) fn region(&self) -> Region<'a> {
        self.0.target()
    }
}

impl<T: Pod> AsView for View<'_, T> {
    type Element = T;

    #[inline]
    fn as_view(&self) -> View<'_, T> {
        *self
    }
}

impl<T: Pod> AsView for ViewMut<'_, T> {
    type Element = T;

    #[inline]
    fn as_view(&self) -> View<'_, T> {
        self.0
    }
}

impl<T: Pod> AsViewMut for ViewMut<'_, T> {
    #[inline]
    fn as_view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut(self.0)
    }
}

impl<'a, T: Pod> From<ViewMut<'a, T>> for View<'a, T> {
    #[inline]
    fn from(view: ViewMut<'a, T>) -> Self {
        view.0
    }
}

impl<T: Pod> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("View", f)
    }
}

impl<T: Pod> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe("ViewMut", f)
    }
}

/// Gives a type that owns device memory the methods and traits that all such types have.
macro_rules! owner_methods {
    ($owner:ident, |$this:ident| $view:expr) => {
        impl<T: bytemuck::Pod> $owner<T> {
            /// The number of elements.
            pub fn len(&self) -> usize {
                $crate::memory::AsView::as_view(self).len()
            }

            /// Whether it has no elements.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// The context that it belongs to.
            pub fn context(&self) -> &$crate::runtime::Context {
                $crate::memory::AsView::as_view(self).context()
            }

            /// The address at which kernels reach its first element.
            pub fn device_ptr(&self) -> $crate::memory::DevicePtr<T> {
                $crate::memory::AsView::as_view(self).device_ptr()
            }

            /// The elements in `range`, for reading.
            pub fn slice(
                &self,
                range: impl std::ops::RangeBounds<usize>,
            ) -> $crate::Result<$crate::memory::View<'_, T>> {
                $crate::memory::AsView::as_view(self).slice(range)
            }

            /// The elements in `range`, for writing.
            pub fn slice_mut(
                &mut self,
                range: impl std::ops::RangeBounds<usize>,
            ) -> $crate::Result<$crate::memory::ViewMut<'_, T>> {
                self.slice(range).map($crate::memory::ViewMut)
            }
        }

        impl<T: bytemuck::Pod> $crate::memory::AsView for $owner<T> {
            type Element = T;

            #[inline]
            fn as_view(&self) -> $crate::memory::View<'_, T> {
                let $this = self;
                $view
            }
        }

        impl<T: bytemuck::Pod> $crate::memory::AsViewMut for $owner<T> {
            #[inline]
            fn as_view_mut(&mut self) -> $crate::memory::ViewMut<'_, T> {
                $crate::memory::ViewMut($crate::memory::AsView::as_view(self))
            }
        }

        impl<T: bytemuck::Pod> std::fmt::Debug for $owner<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::memory::AsView::as_view(self).describe(stringify!($owner), f)
            }
        }
    };
}

pub(crate) use owner_methods;
