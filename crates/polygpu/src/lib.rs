//! One safe API for NVIDIA (CUDA) and AMD (ROCm) GPUs, chosen at run time, with a CPU backend that
//! runs the same kernels. Building needs no SDK.
//!
//! ```
//! use polygpu::{Context, In, InOut, Launch};
//!
//! const SOURCE: &str = r#"
//! extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
//!     unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
//!     if (i < n) y[i] += a * x[i];
//! }"#;
//!
//! fn main() -> polygpu::Result<()> {
//!     let context = Context::gpu_or_host()?; // Context::gpu() never falls back to the CPU
//!     let stream = context.stream()?;
//!     let module = context.compile(SOURCE)?;
//!     let saxpy = module.kernel::<(f32, In<f32>, InOut<f32>, u32)>("saxpy")?;
//!
//!     let x = stream.upload(&[1.0f32; 1024])?;
//!     let mut y = stream.upload(&[2.0f32; 1024])?;
//!     // SAFETY: the kernel touches only the first `n` elements of `x` and `y`.
//!     unsafe { stream.launch(&saxpy, Launch::linear(1024), (3.0, &x, &mut y, 1024))? };
//!     assert_eq!(stream.download(&y)?, [5.0; 1024]);
//!     Ok(())
//! }
//! ```
//!
//! # How it is put together
//!
//! - A [`Runtime`] is one loaded backend, with its [`Device`]s. A [`Context`] on a device owns
//!   [`Stream`]s, [`Module`]s and [`Buffer`]s. Objects of two contexts do not mix.
//! - **Ordering is automatic.** A buffer remembers who wrote and read it, and a use on another
//!   stream waits for that on the device. On one stream this costs no driver call.
//! - **Anything may be dropped at any time**, from any thread. Children keep their parents alive,
//!   and work in flight keeps alive what it uses.
//! - **`unsafe` marks foreign code**: [`Stream::launch`] runs a kernel that Rust cannot check,
//!   and [`Context::load`] trusts a binary image.
//! - **Errors explain.** An [`Error`] has a portable [kind](ErrorKind), the vendor call that
//!   failed, and advice. A missing capability is an error, never a silent downgrade.

// docs.rs shows which feature each item needs.
#![cfg_attr(docsrs, feature(doc_cfg))]

mod alloc;
mod backend;
pub mod graph;
pub mod interop;
mod kernel;
mod memory;
#[cfg(doctest)]
mod misuse;
mod order;
pub mod profile;
mod runtime;
#[cfg(feature = "share")]
pub mod share;
mod signal;
mod stream;
mod transfer;
mod types;
pub mod vmm;

pub use alloc::MemoryCacheStats;
pub use backend::{CachePreference, KernelLimit, MemoryKind, PointerInfo, Priority, Swizzle};
pub use bytemuck::{Pod, Zeroable};
/// The 16-bit floats that kernels know as `__nv_bfloat16` and `__half`.
#[cfg(feature = "half")]
pub use half::{bf16, f16};
pub use kernel::{
    Accepts, AcceptsAll, Aliased, Argument, Bool, Dim3, Dynamic, In, InOut, Indirect, Kernel,
    Launch, Module, Need, Null, Occupancy, Optional, Parameter, Signature, TensorElement,
    TensorMap, Tiling, Unordered,
};
pub use memory::{
    AsView, AsViewMut, Buffer, DevicePtr, HostBuffer, HostRead, HostWrite, View, ViewMut,
};
pub use polygpu_base::{
    Attempt, Backend, Error, ErrorKind, PciAddress, Result, StateReason, Version,
};
use polygpu_base::{env, process};
pub use polygpu_compile::{
    Bundle, BundlePart, CompileOptions, Dialect, DiskCache, DiskCacheUsage, Image, ImageFormat,
    KernelInfo, SourceFile, Target, Unit, build,
};
pub use runtime::{Context, Device, Probe, Runtime, TransferOptions, WaitMode};
pub use signal::{SignalOp, Signals, Word};
pub use stream::{Completion, Event, Stream};
pub use transfer::{Copy2d, DataFile, Uploads};
use types::sync;
pub use types::{Capabilities, F8E4M3, F8E5M2, HostOptions, JitOptions, Limits, Rejected, Uuid};
pub use vmm::growable::{GrowOptions, GrowableBuffer};
pub use vmm::pool::{PoolStats, SleepingPool};
