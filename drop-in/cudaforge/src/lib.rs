//! **This is not the cudaforge project**, and its authors have no part in it. It is polygpu's
//! replacement for version 0.1 of that crate, for `[patch.crates-io]`. It needs polygpu's `cudarc`
//! beside it, and `docs/candle.md` in polygpu's repository describes both.
//!
//! It runs no nvcc. A program carries the sources of its kernels, and each is compiled on first use
//! for the device that is there.
//!
//! - [`KernelBuilder::build_ptx`] writes [packed sources](polygpu_compile::PackedSource) in place of PTX.
//! - [`KernelBuilder::build_lib`] gives the launchers to the system's C++ compiler, as a
//!   [`Library`](polygpu_compile::build::Library).

mod architecture;
mod builder;
mod error;
mod files;

pub use architecture::{GpuArch, detect_compute_cap};
pub use builder::{KernelBuilder, PtxOutput};
pub use error::{Error, Result};

/// Another name of [`KernelBuilder`].
pub type Builder = KernelBuilder;
/// Another name of [`PtxOutput`].
pub type Bindings = PtxOutput;
