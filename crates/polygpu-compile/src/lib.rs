//! Compiles CUDA kernels for NVIDIA, AMD and the CPU, and reads and writes their images. It needs
//! no driver and no GPU, so it suits [build scripts](build). [polygpu](https://docs.rs/polygpu)
//! runs the result, and exports the same names.
//!
//! ```
//! use polygpu_compile::{CompileOptions, Image};
//!
//! let source = r#"extern "C" __global__ void clear(int* x) { *x = 0; }"#;
//! let image = Image::compile(source, &"host".parse()?, &CompileOptions::new())?;
//! assert_eq!(image.kernels()[0].argument_sizes(), [8]);
//! # Ok::<(), polygpu_compile::Error>(())
//! ```
//!
//! # How it is put together
//!
//! - Every way to compile ends in one compiler for each backend: NVRTC, hipRTC or the system's
//!   C++ compiler. It is loaded only if the [`DiskCache`] lacks the result.
//! - A prelude and built-in headers make the three take the same [language](Dialect). The source is
//!   read beforehand to choose those headers, so the compiler runs once.
//! - Off NVIDIA, inline PTX is first translated into C++.
//! - An [`Image`] is code for one [`Target`], a [`Bundle`] holds several, and a [`Unit`] is input
//!   for a linker. Every file is checked before a driver sees it.

// docs.rs shows which feature each item needs.
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod build;
mod built_ins;
mod cache;
mod compiler;
mod cpp;
mod explain;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
#[cfg(all(feature = "host", target_os = "linux"))]
mod host;
mod include;
mod includes;
mod job;
mod lockstep;
mod log;
mod mirror;
mod nvcc_flags;
mod options;
mod pipeline;
mod prelude;
mod ptx;
mod scratch;
mod source;
mod survey;
mod text;
mod toolchain;
mod unit;
mod whole;

pub use cache::{DiskCache, DiskCacheUsage};
#[doc(hidden)]
pub use compiler::Compiler;
#[cfg(all(feature = "host", target_os = "linux"))]
#[doc(hidden)]
pub use format::host as host_image;
pub use format::{Bundle, BundlePart, Image, ImageFormat, KernelInfo, Target, UnitFormat};
pub use job::Dialect;
pub use options::CompileOptions;
pub use polygpu_base::{Backend, Error, ErrorKind, Result, Version};
pub use source::SourceFile;
pub use unit::Unit;
pub use whole::{EmbeddedFile, PackedSource};
