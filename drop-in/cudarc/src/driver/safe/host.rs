//! Memory that the host can read.

use std::marker::PhantomData;
use std::slice;
use std::sync::Arc;

use polygpu::{AsView, HostBuffer, View};

use super::slice::byte_size;
use super::storage::{Memory, Storage};
use super::{CudaContext, CudaStream, CudaView, DeviceRepr, Result, SyncOnDrop, ValidAsZeroBits};

/// Elements that a stream can copy from and to.
pub trait HostSlice<T> {
    /// How many there are.
    fn len(&self) -> usize;

    /// Whether there are none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements, once earlier copies to them have finished.
    ///
    /// # Safety
    /// Work that is queued on them has finished before they are next written.
    unsafe fn stream_synced_slice<'a>(
        &'a self,
        stream: &'a CudaStream,
    ) -> (&'a [T], SyncOnDrop<'a>);

    /// The elements, once all earlier copies have finished.
    ///
    /// # Safety
    /// Work that is queued on them has finished before they are next used.
    unsafe fn stream_synced_mut_slice<'a>(
        &'a mut self,
        stream: &'a CudaStream,
    ) -> (&'a mut [T], SyncOnDrop<'a>);

    /// Memory that a device reaches, so that a copy need not be waited for.
    #[doc(hidden)]
    fn pinned(&self) -> Option<View<'_, u8>> {
        None
    }
}

macro_rules! ordinary {
    ($type:ty $(, $len:ident)?) => {
        impl<T $(, const $len: usize)?> HostSlice<T> for $type {
            fn len(&self) -> usize {
                <[T]>::len(self)
            }

            unsafe fn stream_synced_slice<'a>(&'a self, _: &'a CudaStream) -> (&'a [T], SyncOnDrop<'a>) {
                (self, SyncOnDrop(None))
            }

            unsafe fn stream_synced_mut_slice<'a>(&'a mut self, _: &'a CudaStream) -> (&'a mut [T], SyncOnDrop<'a>) {
                (self, SyncOnDrop(None))
            }
        }
    };
}

ordinary!([T]);
ordinary!([T; N], N);
ordinary!(Vec<T>);

/// Page-locked memory. A copy from or to it is only queued, and reading or writing it waits for that.
#[derive(Debug)]
pub struct PinnedHostSlice<T> {
    buffer: HostBuffer<u8>,
    len: usize,
    context: Arc<CudaContext>,
    elements: PhantomData<fn() -> T>,
}

/// Memory that both the host and the device reach. Its views are those of a [`CudaSlice`](super::CudaSlice).
#[derive(Debug)]
pub struct UnifiedSlice<T> {
    storage: Storage,
    len: usize,
    elements: PhantomData<fn() -> T>,
}

impl CudaContext {
    /// Page-locked memory.
    ///
    /// # Safety
    /// No element is read before it is written, and no graph that uses it is launched while the
    /// host has a slice of it.
    pub unsafe fn alloc_pinned<T: DeviceRepr>(
        self: &Arc<Self>,
        len: usize,
    ) -> Result<PinnedHostSlice<T>> {
        let buffer = self.inner.alloc_pinned(byte_size::<T>(len)?)?;
        Ok(PinnedHostSlice { buffer, len, context: self.clone(), elements: PhantomData })
    }

    /// The same. The flags are hints, and have no effect.
    ///
    /// # Safety
    /// Likewise.
    pub unsafe fn alloc_pinned_with_flags<T: DeviceRepr>(
        self: &Arc<Self>,
        len: usize,
        _flags: u32,
    ) -> Result<PinnedHostSlice<T>> {
        // SAFETY: as the caller promises.
        unsafe { self.alloc_pinned(len) }
    }

    /// Managed memory, which every stream may use.
    ///
    /// # Safety
    /// No element is read before it is written, and no graph that uses it is launched while the
    /// host has a slice of it.
    pub unsafe fn alloc_unified<T: DeviceRepr>(
        self: &Arc<Self>,
        len: usize,
        _attach_global: bool,
    ) -> Result<UnifiedSlice<T>> {
        let memory = Memory::Unified(self.inner.alloc_managed(byte_size::<T>(len)?)?);
        Ok(UnifiedSlice {
            storage: Storage::new(memory, &self.default_stream()),
            len,
            elements: PhantomData,
        })
    }
}

impl<T> PinnedHostSlice<T> {
    fn buffer(&self) -> &HostBuffer<u8> {
        &self.buffer
    }

    fn buffer_mut(&mut self) -> &mut HostBuffer<u8> {
        &mut self.buffer
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T> UnifiedSlice<T> {
    fn buffer(&self) -> &HostBuffer<u8> {
        let Memory::Unified(buffer) = &self.storage.memory else { unreachable!("it is made so") };
        buffer
    }

    fn buffer_mut(&mut self) -> &mut HostBuffer<u8> {
        let Memory::Unified(buffer) = &mut self.storage.memory else {
            unreachable!("it is made so")
        };
        buffer
    }

    /// All of it.
    pub fn as_view(&self) -> CudaView<'_, T> {
        CudaView::whole(&self.storage, self.len)
    }
}

macro_rules! reached_by_both {
    ($type:ident) => {
        impl<T> $type<T> {
            /// The size of its elements.
            pub fn num_bytes(&self) -> usize {
                self.len * size_of::<T>()
            }

            fn elements(&self) -> polygpu::Result<&[T]> {
                let start = self.buffer().read()?.as_ptr();
                if self.num_bytes() == 0 {
                    return Ok(&[]);
                }
                // SAFETY: the writes have finished, and no safe call queues another while it is borrowed.
                Ok(unsafe { slice::from_raw_parts(start.cast(), self.len) })
            }

            fn elements_mut(&mut self) -> polygpu::Result<&mut [T]> {
                let start = self.buffer_mut().write()?.as_mut_ptr();
                if self.num_bytes() == 0 {
                    return Ok(&mut []);
                }
                // SAFETY: all uses have finished, and it is borrowed exclusively.
                Ok(unsafe { slice::from_raw_parts_mut(start.cast(), self.len) })
            }
        }

        impl<T: ValidAsZeroBits> $type<T> {
            /// Waits for the work that writes it, and gives its elements.
            pub fn as_slice(&self) -> Result<&[T]> {
                Ok(self.elements()?)
            }

            /// Waits for all work on it, and gives its elements.
            pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
                Ok(self.elements_mut()?)
            }

            /// The start of [`as_slice`](Self::as_slice).
            pub fn as_ptr(&self) -> Result<*const T> {
                self.as_slice().map(<[T]>::as_ptr)
            }

            /// The start of [`as_mut_slice`](Self::as_mut_slice).
            pub fn as_mut_ptr(&mut self) -> Result<*mut T> {
                self.as_mut_slice().map(<[T]>::as_mut_ptr)
            }
        }

        impl<T> HostSlice<T> for $type<T> {
            fn len(&self) -> usize {
                self.len
            }

            unsafe fn stream_synced_slice<'a>(
                &'a self,
                stream: &'a CudaStream,
            ) -> (&'a [T], SyncOnDrop<'a>) {
                (stream.context().or_record(self.elements()).unwrap_or_default(), SyncOnDrop(None))
            }

            unsafe fn stream_synced_mut_slice<'a>(
                &'a mut self,
                stream: &'a CudaStream,
            ) -> (&'a mut [T], SyncOnDrop<'a>) {
                (
                    stream.context().or_record(self.elements_mut()).unwrap_or_default(),
                    SyncOnDrop(None),
                )
            }

            fn pinned(&self) -> Option<View<'_, u8>> {
                Some(self.buffer().as_view())
            }
        }
    };
}

reached_by_both!(PinnedHostSlice);
reached_by_both!(UnifiedSlice);
