//! Random numbers. A seed gives the same bits on every device, but not those of NVIDIA's cuRAND.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use polygpu::{Argument, CompileOptions, Dynamic, Kernel, Launch};
use result::CurandError;

use crate::driver::safe::Reached;
use crate::driver::{CudaStream, DevicePtrMut};
use crate::once;
use crate::types::CudaTypeName;

/// cuRAND's own names.
#[allow(missing_docs, non_camel_case_types)]
pub mod sys {
    crate::errors::c_enum!(curandStatus_t: CURAND_STATUS_SUCCESS = 0, CURAND_STATUS_ALLOCATION_FAILED = 102, CURAND_STATUS_LAUNCH_FAILURE = 201);
}

/// The error.
pub mod result {
    crate::errors::error_type!(CurandError(super::sys::curandStatus_t) {
        OutOfMemory => CURAND_STATUS_ALLOCATION_FAILED,
        _ => CURAND_STATUS_LAUNCH_FAILURE,
    });
}

/// The same name, under the path that cudarc also has for it.
pub mod safe {
    pub use super::CudaRng;
}

/// `f32` or `f64`.
pub trait Real: polygpu::Pod + CudaTypeName {}

impl Real for f32 {}
impl Real for f64 {}

/// One context's, for `f32` and for `f64`.
pub(crate) type Kernels = [OnceLock<Kernel<Dynamic>>; 2];

/// As `random.cu` numbers them.
#[derive(Clone, Copy)]
enum Distribution {
    Uniform,
    Normal,
    LogNormal,
}

/// A sequence of random numbers. Each fill takes as many as it has elements.
#[derive(Debug)]
pub struct CudaRng {
    seed: u64,
    offset: AtomicU64,
    stream: Arc<CudaStream>,
}

impl CudaRng {
    /// The start of the sequence of `seed`.
    pub fn new(seed: u64, stream: Arc<CudaStream>) -> Result<Self, CurandError> {
        Ok(Self { seed, offset: AtomicU64::new(0), stream })
    }

    /// Has later fills go to `stream`.
    ///
    /// # Safety
    /// Any call is sound. It is `unsafe` because cudarc's is.
    pub unsafe fn set_stream(&mut self, stream: Arc<CudaStream>) -> Result<(), CurandError> {
        self.stream = stream;
        Ok(())
    }

    /// Goes to the start of the sequence of `seed`.
    pub fn set_seed(&mut self, seed: u64) -> Result<(), CurandError> {
        self.seed = seed;
        self.set_offset(0)
    }

    /// Goes to the number with this index.
    pub fn set_offset(&mut self, offset: u64) -> Result<(), CurandError> {
        self.offset = offset.into();
        Ok(())
    }

    /// Fills `target` with numbers above 0 and up to 1.
    pub fn fill_with_uniform<T: Real, Dst: DevicePtrMut<T>>(
        &self,
        target: &mut Dst,
    ) -> Result<(), CurandError> {
        self.fill(target, Distribution::Uniform, [T::zeroed(); 2])
    }

    /// Fills `target` with normal numbers.
    pub fn fill_with_normal<T: Real, Dst: DevicePtrMut<T>>(
        &self,
        target: &mut Dst,
        mean: T,
        deviation: T,
    ) -> Result<(), CurandError> {
        self.fill(target, Distribution::Normal, [mean, deviation])
    }

    /// Fills `target` with numbers whose logarithms are normal.
    pub fn fill_with_log_normal<T: Real, Dst: DevicePtrMut<T>>(
        &self,
        target: &mut Dst,
        mean: T,
        deviation: T,
    ) -> Result<(), CurandError> {
        self.fill(target, Distribution::LogNormal, [mean, deviation])
    }

    fn fill<T: Real>(
        &self,
        target: &mut impl DevicePtrMut<T>,
        distribution: Distribution,
        [mean, deviation]: [T; 2],
    ) -> Result<(), CurandError> {
        let (context, count) = (self.stream.context(), target.len());
        let kernel = once(&context.generators[usize::from(size_of::<T>() == 8)], || {
            let options = CompileOptions::new()
                .name("random.cu")
                .define("REAL", T::NAME)
                .fused_multiply_add(false);
            context.inner.compile_with(include_str!("random.cu"), &options)?.kernel("generate")
        })?;
        let target = Reached::of_mut(target, &self.stream)?;
        let arguments = [
            Argument::writes(target.view()?),
            Argument::value(count as u64),
            Argument::value(self.seed),
            Argument::value(self.offset.fetch_add(count as u64, Relaxed)),
            Argument::value(distribution as i32),
            Argument::value(mean),
            Argument::value(deviation),
        ];
        // SAFETY: the kernel writes `count` elements.
        Ok(unsafe { self.stream.queue().launch(kernel, Launch::linear(count), &arguments) }?)
    }
}
