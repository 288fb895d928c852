//! Strict stand-ins for the CUDA driver, HIP, and their compilers and libraries. They are for tests only.
//!
//! - A stand-in is a real shared library, with the vendor's soname and symbols, that the real
//!   loader opens. It only forwards to a model in the test's own process, where a [`Standin`]
//!   counts its calls and objects and makes calls fail.
//! - Stream work runs as late as the rules allow, so a missing wait gives a wrong result every time.
//! - A *violation*, such as a dead handle or the wrong current device, ends the scenario at once.
//!   A leaked object fails it at its end.
//! - Each scenario is a process of its own: see [`scenario`].

#![cfg(target_os = "linux")]

mod model;
pub mod scenario;
mod shim;
mod spec;
mod standin;
mod sweep;

pub use model::Launched;
pub use spec::{DRIVERS, Fabric, Gpu, Product, Spec};
pub use standin::{Installation, Standin};
pub use sweep::fail_each_call;
