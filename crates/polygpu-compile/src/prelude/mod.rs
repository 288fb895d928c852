//! The text around every kernel source, which makes the three compilers take the same language.
//!
//! A compiler is given, in this order:
//!
//! 1. [settings], as macros. The backend adds one of `POLYGPU_CUDA`, `POLYGPU_ROCM` and
//!    `POLYGPU_HOST`, and compiles as C++17.
//! 2. The backend's [`Prelude`] for the dialect. It is kept small, since every compile reads it.
//! 3. The user's macros, which come after the prelude so that one named `T` or `N` cannot break it.
//! 4. The [parts](super::include::Part) that the source uses without including them.
//! 5. The source, with its own line numbers.
//!
//! `docs/kernels.md` lists what kernels may rely on.

#![allow(dead_code, reason = "a build may have no backend")]

use crate::include::Part;
use crate::job::{CompileJob, Dialect};

#[allow(unused_macros, reason = "a build may have no backend")]
macro_rules! headers {
    ($($file:literal),+) => {
        concat!($("#line 1 \"<polygpu>/", $file, "\"\n", include_str!($file)),+)
    };
}

/// One backend's text for each dialect.
pub(crate) struct Prelude {
    portable: &'static str,
    cuda: &'static str,
}

/// For NVRTC.
#[cfg(feature = "cuda")]
pub(crate) const CUDA: Prelude = Prelude {
    portable: headers!("common.h", "integers.h", "cuda.h", "float16.h", "grid.h"),
    cuda: headers!("common.h", "cuda.h", "grid.h"),
};

/// For hipRTC.
#[cfg(feature = "rocm")]
pub(crate) const ROCM: Prelude = Prelude {
    portable: headers!("common.h", "integers.h", "mask.h", "rocm.h", "float16.h", "grid.h"),
    cuda: headers!("vectors.h", "arithmetic.h", "rocm_cuda.h", "common.h", "rocm.h", "grid.h"),
};

/// For the system's C++ compiler, after the headers that supply CUDA's built-ins.
#[cfg(all(feature = "host", target_os = "linux"))]
pub(crate) const HOST: Prelude = Prelude {
    portable: headers!("common.h", "integers.h", "mask.h", "host.h", "float16.h", "grid.h"),
    cuda: headers!("common.h", "host.h", "grid.h"),
};

impl Prelude {
    /// All that it can put in front of a source.
    pub fn texts(&self) -> Vec<&'static str> {
        vec![self.portable, self.cuda, ASSERT, AS_NVRTC]
    }

    /// Everything from the prelude to the end of the source.
    pub fn around(&self, job: &CompileJob) -> String {
        let (prelude, dialect) = match job.dialect {
            Dialect::Portable => (self.portable, ""),
            Dialect::Cuda => (self.cuda, AS_NVRTC),
        };
        // The blank line keeps a final backslash from joining the next line to this one.
        let defines: String =
            job.defines.iter().map(|(name, value)| format!("#define {name} {value}\n\n")).collect();
        let parts: String = job.built_ins.parts.iter().map(|part| part.includes()).collect();
        let parts = job.built_ins.shield(&parts);
        let CompileJob { name, source, .. } = job;
        format!(
            "{prelude}\n#line 1 \"<defines>\"\n{defines}#line 1 \"<polygpu>/parts\"\n\
             {ASSERT}{dialect}{parts}#line 1 \"{name}\"\n{source}\n"
        )
    }
}

/// These follow the user's macros, which may include `NDEBUG` and `__CUDA_ARCH__`.
const ASSERT: &str = include_str!("assert.h");
const AS_NVRTC: &str = include_str!("as_nvrtc.h");

/// The macros that the preludes and the built-in headers test.
pub(crate) fn settings(job: &CompileJob) -> String {
    let built_ins = &job.built_ins;
    let switches = [
        ("DIALECT_CUDA", job.dialect == Dialect::Cuda),
        ("LIBCUDACXX", built_ins.meets_libcudacxx),
        ("BUILT_IN_FLOAT16", built_ins.serves("cuda_fp16.h") || built_ins.serves("cuda_bf16.h")),
        ("AHEAD_FLOAT16", built_ins.parts.contains(&Part::Float16)),
        ("AHEAD_GROUPS", built_ins.parts.contains(&Part::Groups)),
    ];
    let switches = switches.iter().filter(|(_, is_on)| *is_on);
    let switches: String =
        switches.map(|(name, _)| format!("#define POLYGPU_{name} 1\n")).collect();
    format!("#undef POLYGPU_WARP_SIZE\n#define POLYGPU_WARP_SIZE {}\n{switches}", job.lanes())
}
