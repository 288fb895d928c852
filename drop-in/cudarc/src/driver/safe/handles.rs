//! The stream handle that C++ launchers are given.
//!
//! Launchers that polygpu's `cudaforge` built take a handle of `polygpu-cudart`. Their launches then go
//! through polygpu, which orders them and sends them in bursts. Code that nvcc built needs the driver's
//! own handle. `polygpu-cudart` takes that too, so a program with any such code gets it.

use std::sync::LazyLock;

use polygpu::{Backend, Context, interop};
use polygpu_cudart::StreamHandle;

use super::CudaStream;
use crate::driver::sys;

/// Whether launchers get the driver's handles, and so queue work that polygpu does not see.
#[inline]
pub(super) fn are_native(context: &Context) -> bool {
    static HAS_OURS: LazyLock<bool> = LazyLock::new(polygpu_cudart::has_kernels);
    match context.device().backend() {
        Backend::Cuda => !*HAS_OURS || has_code_from_nvcc(),
        Backend::Host => false,
        _ => !*HAS_OURS,
    }
}

// Each object from nvcc calls this function of NVIDIA's runtime. A weak reference to it is null unless
// that is linked, statically or not, and stable Rust has only assembly to make one.
#[cfg(target_os = "linux")]
std::arch::global_asm!(
    ".weak __cudaRegisterFatBinary",
    ".pushsection .data.rel.ro.polygpu_nvcc_probe, \"aw\"",
    ".globl polygpu_nvcc_probe",
    ".hidden polygpu_nvcc_probe",
    ".balign 8",
    "polygpu_nvcc_probe: .quad __cudaRegisterFatBinary",
    ".popsection",
);

#[cfg(target_os = "linux")]
fn has_code_from_nvcc() -> bool {
    unsafe extern "C" {
        safe static polygpu_nvcc_probe: u64;
    }
    polygpu_nvcc_probe != 0
}

/// polygpu builds launchers only on Linux.
#[cfg(not(target_os = "linux"))]
fn has_code_from_nvcc() -> bool {
    true
}

impl CudaStream {
    /// The `cudaStream_t` for a launcher. A failure of that is reported by the next wait or download.
    pub fn cu_stream(&self) -> sys::CUstream {
        let context = self.context();
        if are_native(&context.inner) {
            return context
                .or_record(interop::stream_handle(&self.queue()))
                .unwrap_or_default()
                .cast();
        }
        let captured = self
            .with_branch(|it| it.handle.get_or_init(|| StreamHandle::new(&it.capture)).as_ptr());
        captured
            .unwrap_or_else(|| self.handle.get_or_init(|| StreamHandle::new(&self.inner)).as_ptr())
            .cast()
    }
}
