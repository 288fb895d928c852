//! Strict stand-ins for the CUDA driver, HIP, and their compilers and libraries. They are for tests only.
//!
//! - A stand-in is a real shared library, with the vendor's soname and symbols, that the real
//!   loader opens. It only forwards to a model in the test's own process, where a [`Standin`]
//!   counts its calls and objects and makes calls fail.
//! - Stream work runs as late as the rules allow, so a missing wait gives a wrong result every time.
//! - A *violation*, such as a dead handle or the wrong current device, ends the scenario at once.
//!   A leaked object fails it at its end.
//! - Each scenario is a process of its own: see [`scenario`].
//!
//! A stand-in acts as CUDA 12.0 or 13.0, as HIP 6.2, 6.4, 7.0, 7.2 or 7.14, as their compilers, BLAS and
//! collectives, or as NVML. It shows that polygpu keeps to the rules as they are modelled, and is no
//! evidence from hardware.
//!
//! | Mistake | How it shows |
//! |---|---|
//! | A missing wait | A wrong result, since queued work runs only when something waits for it |
//! | Touching pinned memory before its copy has run | A wrong result, for the same reason |
//! | The device's address of registered memory used on the host, or the reverse | A crash or a violation: on HIP the two differ. |
//! | Wrong current context or device, dead handle, old entry point, allocation of 0 bytes, a peer's memory without access, free or unload before last use, call after `fork` | The test ends at once with `violation:` and the call. |
//! | An unmap that is not exactly one mapping, access set on part of one, a copy or kernel beyond a device's access, an fd passed by value before HIP 7.1, freeing what another process has open | A violation |
//! | A wait for a signal that no queued work ends | A violation when the host waits for that stream; a query says "not ready". |
//! | Running into a fault of that HIP release | What the real one does: a violation for a crash, a wrong result, or free memory that stays low |
//! | Using or destroying the fifth HIP stream of a priority, while the first waits for a signal | It is held up, since they share a hardware queue. |
//! | A leaked object, or an error left for `hipGetLastError` | The test fails at its end. |
//! | A missing edge in a graph | A wrong result, since a replay runs its nodes as late as the edges allow |
//! | A hang | The test times out. |
//!
//! Each test is a process with an empty environment and a folder of its own. `Spec::force` installs a
//! driver and its compiler there, and `fail_each_call` runs a job once for each call that it makes, with
//! that call failing. The job has to report that call, unless a drop or a poll made it, or the test
//! lists it as having a fallback. `Standin::fail_every` makes chosen calls fail every time. Bursts are
//! off except in their own tests, since the calls that they make depend on timing. A failed unmap or
//! address free does nothing, and what it leaves is not counted as a leak. Exporter and importer are one
//! process here: the conformance suite uses two. Tests of the search are skipped on a machine with a
//! vendor library, and the test of device permissions needs root, for a private `/dev`.
//!
//! To model another call, add a row to the `CALLS` table of its concept in `src/model`. Kernels are
//! scripts in `src/model/kernels.rs`, chosen by name: no kernel source is compiled.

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
