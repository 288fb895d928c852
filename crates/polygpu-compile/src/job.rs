//! What a compiler is given, and what it gives.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::include::BuiltIns;
use crate::includes::Includes;
use crate::whole::Sources;
use crate::{Backend, Error, ErrorKind, Result};

/// How many lanes a warp has. In all else the language is CUDA as NVIDIA's compiler takes it.
///
/// # Built-in headers
///
/// | Include | What you get |
/// |---|---|
/// | `<cstdint>`, `<cstddef>`, `<climits>`, `<cfloat>`, `<cmath>`, `<cassert>`, `<cstdio>`, `<cstdlib>`, `<cstring>`, and their C names | What device code can use of them |
/// | `<limits>`, `<type_traits>`, `<utility>`, `<array>`, `<algorithm>`, `<functional>`, `<iterator>`, `<numeric>`, `<tuple>` | Their common parts. These and the row above also exist as `<cuda/std/…>`. |
/// | `<cuda.h>`, `<cuda_runtime.h>`, `<math_constants.h>`, `<cuComplex.h>` | The device API: vector types, packed SIMD and dot products, byte permutes, cached loads and stores, scoped atomics, warp match and reduce, and directed rounding |
/// | `<cuda_fp16.h>`, `<cuda_bf16.h>`, `<cuda_fp8.h>`, `<cuda_fp6.h>`, `<cuda_fp4.h>` | CUDA's conversions, arithmetic, comparisons, maths functions, shuffles and atomics |
/// | `<cooperative_groups.h>`, with its `reduce.h`, `scan.h` and `memcpy_async.h` | The grid, the cluster, the block, and tiles within one warp |
/// | `<mma.h>`, `<cuda_pipeline.h>` | Matrix products and asynchronous copies |
/// | `<cub/cub.cuh>`, and its headers for these | `WarpReduce`, `WarpScan`, `BlockReduce`, `BlockScan`, `BlockLoad` and `BlockStore`, with CUB's operators. Each has one algorithm, so sums of floats may be in another order than CUB's. |
/// | `<hip/hip_runtime.h>`, `hip_fp16.h`, `hip_bf16.h`, `hip_bfloat16.h`, `hip_fp8.h`, `hip_cooperative_groups.h` | HIP's names for the same, and its arithmetic on vectors, so that HIP source also runs on NVIDIA and the CPU |
/// | `<cublas_v2.h>`, `<cudnn.h>`, `<nccl.h>` and their like | Only the headers that they bring with them |
///
/// - Integer types, constants, intrinsics and 16-bit floats, such as `uint32_t`, `INFINITY`, `__dp4a`
///   and `half`, need no include. polygpu reads the source first, and adds the headers for the names
///   that it uses.
/// - A source that defines such a name itself keeps its own, unless it also includes that header.
/// - A macro of yours, even a `max`, does not disturb the headers, unless it has two different
///   definitions.
/// - The headers obey CUDA's switches, such as `CUDA_NO_HALF`. The 8-bit floats are the Open Compute
///   Project's formats on every device, and not gfx942's own. Floats of 6 and 4 bits are `u8` in Rust.
///
/// # Details of the language
///
/// - Off NVIDIA, the compiler's version is 12.8.
/// - `__isGlobal` and its like, and AMD's `fnuz` floats are not portable. Outside whole files,
///   neither is `__managed__`.
/// - Outside whole files, `int64_t` is `long long`, so that atomics take it. Write
///   `std::min<int64_t>(n, 1L)` where nvcc on Linux lets you leave the type out.
/// - As with nvcc, which of several products is fused with a sum is the compiler's choice.
/// - A source that yields no kernel compiles with a warning in the module's log. The usual cause is a
///   template that is not instantiated.
/// - With 64 lanes, a `__popc` or `__ffs` of a 64-bit value is a compile error.
///
/// # polygpu's own names
///
/// | Name | Meaning |
/// |---|---|
/// | `POLYGPU_BACKEND` | `"cuda"`, `"rocm"` or `"host"` |
/// | `POLYGPU_CUDA`, `POLYGPU_ROCM`, `POLYGPU_HOST` | One is defined as 1, for `#if`. |
/// | `polygpu_mask_t`, `POLYGPU_FULL_MASK` | An unsigned integer with a bit for each lane, and all its bits |
/// | `polygpu_lane_id()`, `polygpu_mask_count(mask)` | The thread's lane, and the number of lanes in a mask |
/// | `POLYGPU_WARP_SIZE`, `POLYGPU_WAVE_SIZE` | The lanes of the kernel's warps, and of the hardware's waves |
///
/// The namespace `polygpu` and names that start with `polygpu_` or `POLYGPU_` are reserved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// A warp is the hardware's whole wave, of 32 or 64 lanes, for source that is written for both.
    /// On AMD's cards, the macros by which source recognises HIP are defined.
    Portable,
    /// A warp has 32 lanes on every device.
    ///
    /// On an AMD card with 64 lanes, two warps share a wave and run in lockstep. They must reach the
    /// same `__syncthreads()`, and neither may spin until the other has done something.
    #[default]
    Cuda,
}

impl Dialect {
    /// Its name in lower case, which also [parses](FromStr).
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Cuda => "cuda",
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_named = |dialect: &Self| dialect.name().eq_ignore_ascii_case(text.trim());
        [Self::Portable, Self::Cuda].into_iter().find(is_named).ok_or_else(|| {
            Error::invalid(format!("`{text}` is not a dialect"))
                .with_advice("write portable or cuda")
        })
    }
}

/// One translation unit to compile.
#[derive(Clone, Debug, Hash)]
pub(crate) struct CompileJob {
    /// The user's text, without NUL bytes. The compiler puts its prelude in front, and keeps the
    /// text's own line numbers in diagnostics.
    pub source: String,
    /// The file name that diagnostics use. It has no quote, backslash or control character.
    pub name: String,
    /// As in `DeviceInfo::architecture`.
    pub architecture: String,
    /// The lanes that the device runs together. The source sees [`lanes`](Self::lanes).
    pub wave_size: u32,
    pub dialect: Dialect,
    pub built_ins: BuiltIns,
    /// Macros, as name and value.
    pub defines: Vec<(String, String)>,
    /// Absolute paths.
    pub include_dirs: Vec<String>,
    /// Each has a relative path that stays below its root, and a text.
    pub headers: Vec<(String, String)>,
    /// The name expressions for [`Compiled::symbols`], each once.
    pub instances: Vec<String>,
    /// The user's arguments for this compiler, which go last.
    pub flags: Vec<String>,
    pub fast_math: bool,
    /// `a * b + c` may be rounded once.
    pub fused_multiply_add: bool,
    pub line_info: bool,
    /// The output is for the linker, and may use what other units define.
    pub relocatable: bool,
    /// The files that a program carries in place of `source`, of which only `instances` are wanted.
    pub embedded: Option<Arc<Sources>>,
}

#[allow(dead_code, reason = "a build may have no backend")]
impl CompileJob {
    /// The size of a warp, as the source sees it.
    pub fn lanes(&self) -> u32 {
        if self.dialect == Dialect::Cuda { 32 } else { self.wave_size }
    }

    /// The name and text of each header that the compiler is given in memory.
    pub fn all_headers(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        let own = self.headers.iter().map(|(name, text)| (name.as_str(), text.into()));
        own.chain(self.built_ins.headers().map(|(name, text)| (name as &str, text)))
    }

    /// The error for one of `instances` that compiled, but has no symbol.
    pub fn not_a_kernel(&self, expression: &str) -> Error {
        Error::new(ErrorKind::Compile, format!("{}: `{expression}` names no kernel", self.name))
    }
}

/// A job, with all that is known of it before the compiler runs.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub backend: Backend,
    pub job: &'a CompileJob,
    pub includes: &'a Includes,
}

impl<'a> Input<'a> {
    /// The text of the source and of the user's headers.
    pub fn texts(self) -> impl Iterator<Item = &'a str> {
        let in_memory = self.job.headers.iter().map(|(_, text)| text).chain([&self.job.source]);
        in_memory.map(String::as_str).chain(self.includes.own_files().map(|(_, text)| text))
    }
}

/// What a compiler produced.
#[derive(Clone, Debug, Default)]
pub(crate) struct Compiled {
    /// Ready for a backend to load.
    pub image: Vec<u8>,
    /// Warnings, if any.
    pub log: String,
    /// Each name expression that was asked for, with its symbol.
    pub symbols: Vec<(String, String)>,
    /// Its code is known to use no variable, whichever the image declares.
    pub is_stateless: bool,
}
