//! The text around every kernel source, which makes the three compilers take the same language.
//!
//! A compiler is given, in this order:
//!
//! 1. [settings], as macros. The backend adds one of `POLYGPU_CUDA`, `POLYGPU_ROCM` and
//!    `POLYGPU_HOST`, and compiles as C++17.
//! 2. The backend's [`Prelude`]. It is kept small, since every compile reads it.
//! 3. The user's macros, which come after the prelude so that one named `T` or `N` cannot break it.
//! 4. The [headers](super::include::Implicit) that the source uses without including them.
//! 5. The source, with its own line numbers.
//!
//! The docs of `Dialect` list what kernels may rely on.

#![allow(dead_code, reason = "a build may have no backend")]

use crate::job::{CompileJob, Dialect};

#[allow(unused_macros, reason = "a build may have no backend")]
macro_rules! headers {
    ($($file:literal),+) => {
        concat!($("#line 1 \"<polygpu>/", $file, "\"\n", include_str!($file)),+)
    };
}

/// One backend's text.
pub(crate) struct Prelude {
    text: &'static str,
    /// What it has besides, where a warp has 64 lanes.
    for_64_lanes: &'static str,
    /// What stops plain functions from counting as device functions.
    end: &'static str,
}

/// For NVRTC.
#[cfg(feature = "cuda")]
pub(crate) const CUDA: Prelude =
    Prelude { text: headers!("common.h", "cuda.h", "grid.h"), for_64_lanes: "", end: "" };

/// For hipRTC.
#[cfg(feature = "rocm")]
pub(crate) const ROCM: Prelude = Prelude {
    text: headers!("vectors.h", "arithmetic.h", "common.h", "rocm_built_ins.h", "rocm.h", "grid.h"),
    for_64_lanes: headers!("mask.h"),
    end: "#pragma clang force_cuda_host_device end\n",
};

/// For the system's C++ compiler, after the headers that supply CUDA's built-ins.
#[cfg(all(feature = "host", target_os = "linux"))]
pub(crate) const HOST: Prelude = Prelude {
    text: headers!("common.h", "host.h", "binary16.h", "grid.h"),
    for_64_lanes: headers!("mask.h"),
    end: "",
};

impl Prelude {
    /// All that it can put around a source.
    pub fn texts(&self) -> Vec<&'static str> {
        vec![self.text, self.for_64_lanes, AS_NVRTC, ASSERT, self.end, END_AT_FIRST_KERNEL]
    }

    /// Everything from the prelude to the end of the source.
    pub fn around(&self, job: &CompileJob) -> String {
        let Self { text, end, .. } = self;
        let wide = if job.lanes() == 64 { self.for_64_lanes } else { "" };
        // The blank line keeps a final backslash from joining the next line to this one.
        let defines: String =
            job.defines.iter().map(|(name, value)| format!("#define {name} {value}\n\n")).collect();
        let (CompileJob { name, source, .. }, preamble) = (job, job.built_ins.preamble());
        let ends_early = job.built_ins.redeclares_a_kernel && !end.is_empty();
        let (early, end) = if ends_early { (END_AT_FIRST_KERNEL, "") } else { ("", *end) };
        format!(
            "{text}{wide}\n#line 1 \"<defines>\"\n{defines}#line 1 \"<polygpu>/parts\"\n\
             #if !POLYGPU_CUDA\n{ASSERT}{AS_NVRTC}#endif\n{preamble}{early}#line 1 \"{name}\"\n{source}\n\n{end}"
        )
    }
}

/// hipRTC cannot declare a kernel again while plain functions count as device functions. With this,
/// only those ahead of the first kernel do.
const END_AT_FIRST_KERNEL: &str = r#"#pragma push_macro("__global__")
#undef __global__
#define __global__ _Pragma("clang force_cuda_host_device end") _Pragma("pop_macro(\"__global__\")") __attribute__((global))
"#;

/// These follow the user's macros, which may include `NDEBUG` and `__CUDA_ARCH__`.
const ASSERT: &str = include_str!("../include/std/assert.h");
const AS_NVRTC: &str = include_str!("as_nvrtc.h");

/// The macros that the preludes and the built-in headers test.
pub(crate) fn settings(job: &CompileJob) -> String {
    let switches = [
        ("PORTABLE", job.dialect == Dialect::Portable),
        ("UNFUSED", !job.fused_multiply_add),
        ("LIBCUDACXX", job.built_ins.meets_libcudacxx),
    ];
    let switches = switches.iter().filter(|(_, is_on)| *is_on);
    let switches: String =
        switches.map(|(name, _)| format!("#define POLYGPU_{name} 1\n")).collect();
    let atomics: String =
        job.built_ins.overloaded_atomics().map(|name| format!(" POLYGPU_ATOMIC({name})")).collect();
    let (warp, wave) = (job.lanes(), job.wave_size);
    format!(
        "#define POLYGPU_WARP_SIZE {warp}\n#define POLYGPU_WAVE_SIZE {wave}\n{switches}\
         #define POLYGPU_OVERLOADED_ATOMICS{atomics}\n"
    )
}
