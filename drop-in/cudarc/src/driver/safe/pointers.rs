//! Plain addresses, and the way back from them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use polygpu::interop::{self, BufferTail};
use polygpu::{AsView, Error, View, ViewMut};

use super::storage::{Memory, Region, Storage};
use super::{CudaSlice, CudaStream};
use crate::driver::sys::CUdeviceptr;
use crate::lock;

/// Elements in a device's memory.
pub trait DeviceSlice<T> {
    /// How many there are.
    fn len(&self) -> usize;

    /// Their size.
    fn num_bytes(&self) -> usize {
        self.len() * size_of::<T>()
    }

    /// Whether there are none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The stream that allocated them.
    fn stream(&self) -> &Arc<CudaStream>;
}

/// Elements that have an address.
pub trait DevicePtr<T>: DeviceSlice<T> {
    /// The address, for work on `stream`. What is queued there until the guard is dropped is ordered
    /// with the slice's other uses, as a write.
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>);

    /// This crate's own types need no detour through the address.
    #[doc(hidden)]
    fn region(&self) -> Option<Region<'_>> {
        None
    }
}

/// Elements that have an address, and may be written.
pub trait DevicePtrMut<T>: DeviceSlice<T> {
    /// As [`DevicePtr::device_ptr`].
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>);

    #[doc(hidden)]
    fn region_mut(&self) -> Option<Region<'_>> {
        None
    }
}

/// Marks the end of the work that uses an address.
#[derive(Debug, Default)]
#[must_use]
pub struct SyncOnDrop<'a>(pub(super) Option<(&'a Storage, &'a CudaStream)>);

impl Drop for SyncOnDrop<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((storage, stream)) = self.0 {
            storage.declare(stream);
        }
    }
}

/// The rest of the slice that holds `address`.
#[inline]
pub(crate) fn buffer_at(address: u64) -> polygpu::Result<BufferTail> {
    polygpu_cudart::buffer_at(address).ok_or_else(|| {
        Error::invalid(format!("{address:#x} is within no live `CudaSlice`"))
            .with_advice("make one of other libraries' memory with `upgrade_device_ptr`")
    })
}

/// The memory of any [`DevicePtr`] or [`DevicePtrMut`], as polygpu takes it.
pub(crate) struct Reached<'a> {
    place: Place<'a>,
    bytes: usize,
}

enum Place<'a> {
    Own(Region<'a>),
    Found(BufferTail),
}

impl<'a> Reached<'a> {
    #[inline]
    pub fn of<T>(slice: &'a impl DevicePtr<T>, stream: &'a CudaStream) -> polygpu::Result<Self> {
        let found = || buffer_at(slice.device_ptr(stream).0).map(Place::Found);
        Ok(Self {
            place: slice.region().map(Place::Own).map_or_else(found, Ok)?,
            bytes: slice.num_bytes(),
        })
    }

    #[inline]
    pub fn of_mut<T>(
        slice: &'a mut impl DevicePtrMut<T>,
        stream: &'a CudaStream,
    ) -> polygpu::Result<Self> {
        let bytes = slice.num_bytes();
        let place = match slice.region_mut().is_some() {
            true => Place::Own(slice.region_mut().expect("it has just been there")),
            false => Place::Found(buffer_at(slice.device_ptr_mut(stream).0)?),
        };
        Ok(Self { place, bytes })
    }

    /// From its start to the end of the whole slice.
    #[inline]
    pub fn tail(&self) -> View<'_, u8> {
        match &self.place {
            Place::Own(region) => region.tail(),
            Place::Found(tail) => tail.as_view(),
        }
    }

    #[inline]
    pub fn view(&self) -> polygpu::Result<View<'_, u8>> {
        self.tail().slice(..self.bytes)
    }

    /// Its first `bytes`, of one that came from [`of_mut`](Self::of_mut).
    #[inline]
    pub fn front_mut(&mut self, bytes: usize) -> polygpu::Result<ViewMut<'_, u8>> {
        if bytes > self.bytes {
            return Err(Error::invalid(format!(
                "{bytes} bytes do not fit in a slice of {}",
                self.bytes
            )));
        }
        // SAFETY: the slice is borrowed exclusively.
        Ok(unsafe { self.tail().slice(..bytes)?.assume_mut() })
    }

    #[inline]
    pub fn view_mut(&mut self) -> polygpu::Result<ViewMut<'_, u8>> {
        self.front_mut(self.bytes)
    }
}

/// By their addresses.
static LEAKED: Mutex<BTreeMap<u64, Storage>> = Mutex::new(BTreeMap::new());

impl<T> CudaSlice<T> {
    /// Gives its address. The memory stays until [`CudaStream::upgrade_device_ptr`] takes it back.
    pub fn leak(self) -> CUdeviceptr {
        let address = self.device_ptr(self.stream()).0;
        if !self.is_empty() {
            let _earlier = lock(&LEAKED).insert(address, self.storage);
        }
        address
    }
}

impl CudaStream {
    /// A slice of `len` elements at `address`. It owns the memory of a [leaked](CudaSlice::leak) slice
    /// again, shares that of a live one, and never frees another library's.
    ///
    /// # Safety
    /// The elements are valid memory of this context, for as long as the slice and its work last.
    ///
    /// # Panics
    /// If they reach past the end of the slice that holds `address`, or the context has failed.
    pub unsafe fn upgrade_device_ptr<T>(
        self: &Arc<Self>,
        address: CUdeviceptr,
        len: usize,
    ) -> CudaSlice<T> {
        let (leaked, bytes) = (lock(&LEAKED).remove(&address), len.saturating_mul(size_of::<T>()));
        let memory = polygpu_cudart::buffer_at(address).map(Memory::Shared).unwrap_or_else(|| {
            // SAFETY: as the caller promises.
            let borrowed = unsafe {
                interop::borrow_memory(&self.queue(), polygpu::DevicePtr::new(address), bytes, ())
            };
            Memory::Device(borrowed.unwrap_or_else(|error| panic!("{error}")))
        });
        drop(leaked);
        assert!(
            bytes <= memory.view().len(),
            "{bytes} bytes at {address:#x} pass the end of their slice"
        );
        CudaSlice::new(memory, len, self)
    }
}
