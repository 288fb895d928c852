//! The CUDA runtime API on [polygpu], for the host code of CUDA files. With it a launcher that was
//! written for nvcc runs unchanged on NVIDIA, AMD and the CPU.
//!
//! A build script turns the files into a static library, with
//! [`build::Library`](polygpu::build::Library). The program declares the launchers, and passes them a
//! [`StreamHandle`] and the [`address`] of each buffer:
//!
//! ```no_run
//! use std::ffi::c_void;
//!
//! use polygpu_cudart::{StreamHandle, address};
//!
//! # #[unsafe(export_name = "scale")] extern "C" fn stands_for_the_library() {}
//! unsafe extern "C" {
//!     fn scale(values: *mut f32, count: i32, factor: f32, stream: *mut c_void);
//! }
//!
//! let stream = polygpu::Context::gpu_or_host()?.stream()?;
//! let (handle, values) = (StreamHandle::new(&stream), stream.upload(&[1.0f32, 2.0])?);
//! // SAFETY: the launcher touches two elements.
//! handle.call(|raw| unsafe { scale(address(&values).cast(), 2, 3.0, raw) })?;
//! assert_eq!(stream.download(&values)?, [3.0, 6.0]);
//! # Ok::<(), polygpu::Error>(())
//! ```
//!
//! A program that calls none of these still has to link the crate: `use polygpu_cudart as _;`.
//!
//! # How it is put together
//!
//! - The API itself is C++ headers in `polygpu-compile`. They end in the few dozen functions that this
//!   crate exports, all named `polygpu_cudart_…`, so NVIDIA's runtime can be in the same process.
//! - Memory that C++ code allocates follows CUDA's rules: only streams and events order its kernels.
//!   A Rust buffer is ordered as everywhere in polygpu.
//! - A context that C++ code has used lives until the process ends, as CUDA's does.

mod attributes;
mod devices;
mod errors;
mod events;
mod files;
mod graphs;
mod handles;
mod kernels;
mod launch;
mod memory;
mod spill;
mod streams;
mod transfers;

pub use attributes::attribute;
pub use errors::{first_fault, take_error};
pub use kernels::has_kernels;
pub use memory::{address, buffer_at};
pub use streams::StreamHandle;

use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

// A panic cannot unwind into C++, so no lock is ever seen poisoned there.

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}
