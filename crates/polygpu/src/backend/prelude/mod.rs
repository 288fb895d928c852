//! The text in front of every kernel source, which makes one dialect of the three compilers'.
//!
//! A backend defines one of `POLYGPU_CUDA`, `POLYGPU_ROCM` and `POLYGPU_HOST` as 1, defines
//! `POLYGPU_WARP_SIZE`, and compiles as C++17. `docs/kernels.md` lists what kernels may rely on.

#[allow(unused_macros, reason = "a build may have no backend")]
macro_rules! headers {
    ($($file:literal),+) => {
        concat!($("#line 1 \"<polygpu>/", $file, "\"\n", include_str!($file)),+)
    };
}

/// For NVRTC.
#[cfg(feature = "cuda")]
pub(crate) const CUDA: &str = headers!("common.h", "cuda.h", "float16.h", "grid.h");

/// For hipRTC.
#[cfg(feature = "rocm")]
pub(crate) const ROCM: &str = headers!("common.h", "mask.h", "rocm.h", "float16.h", "grid.h");

/// For the system's C++ compiler, after the header that supplies CUDA's built-ins.
#[cfg(all(feature = "host", target_os = "linux"))]
pub(crate) const HOST: &str = headers!("common.h", "mask.h", "host.h", "float16.h", "grid.h");
