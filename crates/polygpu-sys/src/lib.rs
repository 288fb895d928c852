//! The C interfaces of the CUDA driver, HIP, their compilers and their libraries, loaded at run time.
//!
//! This crate knows C and nothing else; the safe API is `polygpu`. Names are the vendors' own, and
//! their documentation applies.
//!
//! - Each vendor module is a table of declarations. One row yields both the function pointer and
//!   the [`Abi`] record that `cargo xtask abi` checks against the vendors' headers.
//! - A row names the exact symbol, so an old entry point is never taken for its `_v2`.
//! - Status codes and C enums are integer newtypes: a newer driver may return any value.
//! - [`search`] finds and opens the libraries. Nothing is linked at build time.

// docs.rs shows which feature each item needs.
#![cfg_attr(docsrs, feature(doc_cfg))]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

#[cfg(any(feature = "cuda", feature = "rocm"))]
#[macro_use]
mod macros;
mod abi;
pub mod search;

#[cfg(feature = "rocm")]
pub mod comgr;
#[cfg(feature = "cuda")]
pub mod cublas;
#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "rocm")]
pub mod hip;
#[cfg(feature = "rocm")]
pub mod hiprtc;
#[cfg(any(feature = "cuda", feature = "rocm"))]
pub mod nccl;
#[cfg(feature = "cuda")]
pub mod nvjitlink;
#[cfg(feature = "cuda")]
pub mod nvrtc;
#[cfg(feature = "cuda")]
pub mod nvtx;
#[cfg(feature = "rocm")]
pub mod rocblas;
#[cfg(feature = "rocm")]
pub mod roctx;

pub use abi::{Abi, Constant, Field, Function, Record, Scalar};
