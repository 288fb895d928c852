//! **This is not the cudarc project**, and its authors have no part in it. It is polygpu's replacement
//! for version 0.19 of that crate, for `[patch.crates-io]`. With it, a program that was written on
//! cudarc runs on NVIDIA, AMD and the CPU. `docs/candle.md` in polygpu's repository says what differs.
//!
//! ```
//! use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
//!
//! let context = CudaContext::new(0)?;
//! let source = r#"extern "C" __global__ void twice(int* x) { x[threadIdx.x] *= 2; }"#;
//! let twice = context.load_module(cudarc::nvrtc::compile_ptx(source)?)?.load_function("twice")?;
//! let stream = context.default_stream();
//! let mut values = stream.clone_htod(&[1, 2, 3])?;
//! let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (3, 1, 1), shared_mem_bytes: 0 };
//! // SAFETY: each of three threads touches one element.
//! unsafe { stream.launch_builder(&twice).arg(&mut values).launch(config) }?;
//! assert_eq!(stream.clone_dtoh(&values)?, [2, 4, 6]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # How it is put together
//!
//! - Each type wraps polygpu's own, and ordering between streams is polygpu's. A slice that a kernel
//!   is given counts as written, even through a shared reference, since candle passes its outputs so.
//! - [`device_ptr`](driver::DevicePtr::device_ptr) enters a slice in `polygpu-cudart`'s map of addresses.
//!   That leads a launch, a product or a C++ launcher from a plain address back to the slice.
//! - An error is only a code, so polygpu's text is kept beside it, for `Display` and `Debug`.

#[cfg(feature = "cublas")]
pub mod cublas;
#[cfg(feature = "curand")]
pub mod curand;
pub mod driver;
mod errors;
#[cfg(feature = "nccl")]
pub mod nccl;
pub mod nvrtc;
pub mod types;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

macro_rules! refuse {
    ($($feature:tt),*) => {$(
        #[cfg(feature = $feature)]
        compile_error!(concat!(
            "polygpu's cudarc has no `", $feature, "`. Turn off the feature that asks for it, ",
            "which `cargo tree -e features -i cudarc` shows"
        ));
    )*};
}

refuse!(
    "cudnn",
    "cufft",
    "cufile",
    "cupti",
    "cusolver",
    "cusolvermg",
    "cusparse",
    "cutensor",
    "no-std",
    "nvtx"
);

/// What is under these locks stays valid through a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The value of `cell`, which `make` gives the first time that it succeeds.
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> polygpu::Result<T>) -> polygpu::Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}
