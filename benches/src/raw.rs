//! The CUDA driver with nothing in between: the floor that polygpu is held to.

use std::ffi::{CStr, c_void};
use std::path::Path;
use std::ptr::null_mut;

use anyhow::Result;
use polygpu_sys::cuda::*;
use polygpu_sys::search::Library;

/// Calls the driver, and returns from the function on failure.
macro_rules! cu {
    ($raw:expr, $name:ident($($argument:expr),*)) => {{
        let Some(function) = $raw.functions.$name else { anyhow::bail!("the driver has no {}", stringify!($name)) };
        // SAFETY: the cases pass handles and memory that they made, and keep until the stream is idle.
        #[allow(unused_unsafe)]
        let status = unsafe { function($($argument),*) };
        anyhow::ensure!(status.0 == 0, "{} returned {}", stringify!($name), status.0);
    }};
}

/// `cu!` for a function whose first parameter is its output.
macro_rules! cu_get {
    ($raw:expr, $name:ident($($argument:expr),*)) => {{
        let mut output = Default::default();
        $crate::raw::cu!($raw, $name(&mut output $(, $argument)*));
        output
    }};
}

pub(crate) use {cu, cu_get};

pub struct Raw {
    pub functions: Functions,
    context: CUcontext,
    module: CUmodule,
}

impl Raw {
    /// Opens the driver that polygpu uses, on the first device's primary context.
    pub fn new(path: &Path, ptx: &CStr) -> Result<Self> {
        // SAFETY: polygpu has it open already, and never closes it.
        let functions = Functions::load(&unsafe { Library::open_file(path) }?);
        let mut raw = Self { functions, context: CUcontext::NULL, module: CUmodule::NULL };
        let device = cu_get!(raw, cuDeviceGet(0));
        raw.context = cu_get!(raw, cuDevicePrimaryCtxRetain(device));
        raw.bind_thread()?;
        raw.module = cu_get!(raw, cuModuleLoadData(ptx.as_ptr().cast()));
        Ok(raw)
    }

    pub fn bind_thread(&self) -> Result<()> {
        cu!(self, cuCtxSetCurrent(self.context));
        Ok(())
    }

    pub fn function(&self, name: &CStr) -> Result<CUfunction> {
        Ok(cu_get!(self, cuModuleGetFunction(self.module, name.as_ptr())))
    }

    /// A kernel of another module, which stays loaded.
    pub fn load(&self, image: &[u8], name: &CStr) -> Result<CUfunction> {
        let module = cu_get!(self, cuModuleLoadData(image.as_ptr().cast()));
        Ok(cu_get!(self, cuModuleGetFunction(module, name.as_ptr())))
    }

    pub fn stream(&self) -> Result<Owned<'_, CUstream>> {
        let handle = cu_get!(self, cuStreamCreate(CU_STREAM_NON_BLOCKING));
        Ok(Owned { handle, release: &self.functions.cuStreamDestroy })
    }

    pub fn alloc(&self, bytes: usize) -> Result<Owned<'_, CUdeviceptr>> {
        Ok(Owned { handle: cu_get!(self, cuMemAlloc(bytes)), release: &self.functions.cuMemFree })
    }

    pub fn alloc_pinned(&self, bytes: usize) -> Result<Owned<'_, *mut c_void>> {
        Ok(Owned {
            handle: cu_get!(self, cuMemHostAlloc(bytes, 0)),
            release: &self.functions.cuMemFreeHost,
        })
    }

    pub fn event(&self) -> Result<Owned<'_, CUevent>> {
        Ok(Owned {
            handle: cu_get!(self, cuEventCreate(CU_EVENT_DISABLE_TIMING)),
            release: &self.functions.cuEventDestroy,
        })
    }

    pub fn synchronize(&self, stream: CUstream) -> Result<()> {
        cu!(self, cuStreamSynchronize(stream));
        Ok(())
    }

    /// Launches a kernel of three pointers and a count, with a thread for each of `count`.
    #[inline]
    pub fn launch(
        &self,
        function: CUfunction,
        stream: CUstream,
        buffers: [CUdeviceptr; 3],
        count: u32,
    ) -> Result<()> {
        self.launch_blocks(function, stream, count.div_ceil(256), buffers, count)
    }

    /// The same with so many blocks of 256 threads, and any `scalar`.
    #[inline]
    pub fn launch_blocks(
        &self,
        function: CUfunction,
        stream: CUstream,
        blocks: u32,
        [a, b, c]: [CUdeviceptr; 3],
        scalar: u32,
    ) -> Result<()> {
        let mut arguments = arguments(&a, &b, &c, &scalar);
        cu!(
            self,
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                256,
                1,
                1,
                0,
                stream,
                arguments.as_mut_ptr(),
                null_mut()
            )
        );
        Ok(())
    }
}

#[inline]
pub fn arguments(
    a: &CUdeviceptr,
    b: &CUdeviceptr,
    c: &CUdeviceptr,
    count: &u32,
) -> [*mut c_void; 4] {
    let [a, b, c] = [a, b, c].map(|address| std::ptr::from_ref(address).cast_mut().cast());
    [a, b, c, std::ptr::from_ref(count).cast_mut().cast()]
}

/// A handle that is released when dropped.
pub struct Owned<'a, H: Copy> {
    pub handle: H,
    pub release: &'a Option<unsafe extern "C" fn(H) -> CUresult>,
}

impl<H: Copy> Drop for Owned<'_, H> {
    fn drop(&mut self) {
        // SAFETY: `release` is the function that ends this handle's life.
        self.release.map(|release| unsafe { release(self.handle) });
    }
}
