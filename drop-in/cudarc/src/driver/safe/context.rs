//! One device's context.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use polygpu::{Context, Error, KernelLimit, WaitMode, interop};

use super::module::Modules;
use super::stream::Streams;
use super::{DriverError, Result};
use crate::driver::result::{self, device};
use crate::driver::sys;
use crate::lock;

/// A context on one device, of whichever vendor.
pub struct CudaContext {
    pub(crate) inner: Context,
    is_primary: bool,
    pub(super) streams: Streams,
    /// How many streams it has had.
    pub(super) stream_count: AtomicUsize,
    pub(super) modules: Modules,
    #[cfg(feature = "cublas")]
    pub(crate) blas: std::sync::OnceLock<polygpu_blas::Blas>,
    #[cfg(feature = "curand")]
    pub(crate) generators: crate::curand::Kernels,
    tracks_events: AtomicBool,
    error: Mutex<Option<DriverError>>,
}

impl CudaContext {
    /// The device's primary context. Without a GPU it fails, unless `POLYGPU_BACKEND=host` is set.
    pub fn new(ordinal: usize) -> Result<Arc<Self>> {
        static PRIMARIES: Mutex<BTreeMap<usize, Weak<CudaContext>>> = Mutex::new(BTreeMap::new());
        let (inner, mut all) = (result::numbered(ordinal)?.primary_context()?, lock(&PRIMARIES));
        let found = all.get(&ordinal).and_then(Weak::upgrade);
        let context = found.map_or_else(|| Self::wrap(inner, true), Ok)?;
        all.insert(ordinal, Arc::downgrade(&context));
        Ok(context)
    }

    /// A context of its own on the device. `flags` has to be 0.
    pub fn new_non_primary(ordinal: usize, flags: u32) -> Result<Arc<Self>> {
        if flags != 0 {
            return Err(
                Error::unsupported(format!("a context cannot have the flags {flags:#x}")).into()
            );
        }
        Self::wrap(result::numbered(ordinal)?.create_context()?, false)
    }

    /// Another library's context.
    ///
    /// # Safety
    /// It outlives the result and all that is made from that. It is not destroyed here.
    pub unsafe fn from_raw_context(
        _ordinal: usize,
        _device: sys::CUdevice,
        handle: sys::CUcontext,
    ) -> Result<Arc<Self>> {
        // SAFETY: as the caller promises.
        Self::wrap(
            unsafe { interop::borrow_context(&result::runtime()?, handle.cast(), ()) }?,
            false,
        )
    }

    fn wrap(inner: Context, is_primary: bool) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            streams: Streams::new(&inner)?,
            inner,
            is_primary,
            stream_count: AtomicUsize::new(0),
            modules: Modules::default(),
            #[cfg(feature = "cublas")]
            blas: Default::default(),
            #[cfg(feature = "curand")]
            generators: Default::default(),
            tracks_events: AtomicBool::new(true),
            error: Mutex::default(),
        }))
    }

    /// How many devices there are.
    pub fn device_count() -> Result<i32> {
        device::get_count()
    }

    /// Whether it came from [`new`](Self::new).
    pub fn is_primary(&self) -> bool {
        self.is_primary
    }

    /// Always: allocating and dropping wait for nothing.
    pub fn has_async_alloc(&self) -> bool {
        true
    }

    /// The device's number.
    pub fn ordinal(&self) -> usize {
        self.inner.device().ordinal()
    }

    /// The same, as the calls of [`result::device`] take it.
    pub fn cu_device(&self) -> sys::CUdevice {
        self.ordinal() as sys::CUdevice
    }

    /// The driver's handle, which is null off NVIDIA. From now on the context's launches are slower,
    /// since they go to the driver one at a time.
    pub fn cu_ctx(&self) -> sys::CUcontext {
        self.or_record(interop::context_handle(&self.inner)).unwrap_or_default().cast()
    }

    /// The device's product name.
    pub fn name(&self) -> Result<String> {
        device::get_name(self.cu_device())
    }

    /// The device's UUID.
    pub fn uuid(&self) -> Result<sys::CUuuid> {
        device::get_uuid(self.cu_device())
    }

    /// The major and minor number. AMD's devices and the CPU present themselves as 9.0.
    pub fn compute_capability(&self) -> Result<(i32, i32)> {
        let (major, minor) = self.inner.device().compute_capability();
        Ok((major as i32, minor as i32))
    }

    /// One of the device's limits or features.
    pub fn attribute(&self, attribute: sys::CUdevice_attribute) -> Result<i32> {
        // SAFETY: any call is.
        unsafe { device::get_attribute(self.cu_device(), attribute) }
    }

    /// The bytes of the device's memory.
    pub fn total_mem(&self) -> Result<usize> {
        Ok(self.inner.device().total_memory())
    }

    /// The bytes that are free, and all bytes. An idle device first gets back what dropped slices had.
    pub fn mem_get_info(&self) -> Result<(usize, usize)> {
        self.inner.try_trim()?;
        Ok((self.inner.free_memory()?, self.total_mem()?))
    }

    /// Makes it current for NVIDIA's own libraries, if this thread has no other. Nothing here needs that.
    pub fn bind_to_thread(&self) -> Result<()> {
        self.check_err()?;
        Ok(interop::with_current(&self.inner, || ())?)
    }

    /// Waits for all of its streams.
    pub fn synchronize(&self) -> Result<()> {
        match super::handles::are_native(&self.inner) {
            true => interop::synchronize(&self.inner)?,
            false => self.inner.synchronize()?,
        }
        self.check_err()
    }

    /// Has a thread sleep while it waits for the device.
    pub fn set_blocking_synchronize(&self) -> Result<()> {
        self.inner.set_wait_mode(WaitMode::Sleep);
        Ok(())
    }

    /// The bytes of a thread's stack, or of the kernels' heap.
    pub fn get_limit(&self, limit: sys::CUlimit) -> Result<usize> {
        Ok(self.inner.kernel_limit(kernel_limit(limit))?)
    }

    /// Sets one of those.
    pub fn set_limit(&self, limit: sys::CUlimit, bytes: usize) -> Result<()> {
        Ok(self.inner.set_kernel_limit(kernel_limit(limit), bytes)?)
    }

    /// Whether it has had more than one stream.
    #[inline]
    pub fn is_in_multi_stream_mode(&self) -> bool {
        self.stream_count.load(Relaxed) > 1
    }

    /// What was last set. Slices are ordered between streams either way, since that is cheap here.
    pub fn is_event_tracking(&self) -> bool {
        self.tracks_events.load(Relaxed)
    }

    /// Whether both of those hold.
    pub fn is_managing_stream_synchronization(&self) -> bool {
        self.is_in_multi_stream_mode() && self.is_event_tracking()
    }

    /// Sets what [`is_event_tracking`](Self::is_event_tracking) gives.
    ///
    /// # Safety
    /// Any call is sound. It is `unsafe` because cudarc's is.
    pub unsafe fn enable_event_tracking(&self) {
        self.tracks_events.store(true, Relaxed);
    }

    /// Clears that.
    ///
    /// # Safety
    /// Likewise.
    pub unsafe fn disable_event_tracking(&self) {
        self.tracks_events.store(false, Relaxed);
    }

    /// Takes the error of a call that could not return one, such as a C++ launcher on this thread.
    /// Every wait and every download does so too.
    pub fn check_err(&self) -> Result<()> {
        polygpu_cudart::take_error()?;
        lock(&self.error).take().map_or(Ok(()), Err)
    }

    /// Keeps an error for [`check_err`](Self::check_err), unless an earlier one is there.
    pub fn record_err<T>(&self, outcome: Result<T>) {
        if let Err(error) = outcome {
            lock(&self.error).get_or_insert(error);
        }
    }

    #[inline]
    pub(crate) fn or_record<T>(&self, outcome: polygpu::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.record_err::<()>(Err(error.into()))).ok()
    }
}

fn kernel_limit(limit: sys::CUlimit) -> KernelLimit {
    match limit {
        sys::CUlimit::CU_LIMIT_STACK_SIZE => KernelLimit::Stack,
        sys::CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE => KernelLimit::Heap,
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        // A context that C++ launchers have used lives on, so its memory has to be given back here.
        // Nobody is left to be told of a failure.
        let _ = self.inner.trim();
    }
}

impl PartialEq for CudaContext {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Eq for CudaContext {}

impl fmt::Debug for CudaContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaContext({})", self.inner.device())
    }
}
