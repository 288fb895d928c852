//! The built-in headers: our own text for the standard, CUDA and HIP headers of device code.
//!
//! Each file here is served as `polygpu/FILE`. A public name such as `<cuda_fp16.h>` is only a list
//! of those, and they include each other by their own names. So a user's header can take over one
//! public name without changing what the others mean.
//!
//! They are read after the user's macros. So they never name anything in capitals alone, and the
//! user's other macros are [put aside](BuiltIns::shield) while they are read.

#![allow(dead_code, reason = "a build may have no backend")]

mod implicit;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

pub(crate) use implicit::{IMPLICIT, Implicit};

macro_rules! files {
    ($($file:literal),+ $(,)?) => {
        &[$((concat!("polygpu/", $file), include_str!($file))),+]
    };
}

/// Each file's name and text.
pub(crate) const FILES: &[(&str, &str)] = files![
    "bfloat16.h",
    "complex.h",
    "constants.h",
    "cub/basics.h",
    "cub/block.h",
    "cub/warp.h",
    "directed.h",
    "driver.h",
    "float16_formats.h",
    "float16_functions.h",
    "float16_types.h",
    "float4.h",
    "float6.h",
    "float8.h",
    "groups.h",
    "half.h",
    "heap.h",
    "hip_bf16.h",
    "hip_bfloat16.h",
    "hip_fp8.h",
    "hip_runtime.h",
    "host_libraries.h",
    "integers.h",
    "intrinsics.h",
    "maskless.h",
    "microscaling.h",
    "mma.h",
    "mma_nvidia.h",
    "mma_portable.h",
    "nvrtc_dots.h",
    "pipeline.h",
    "promotions.h",
    "ptx/amd_products.h",
    "ptx/convert.h",
    "ptx/float8.h",
    "ptx/integer.h",
    "ptx/matrix.h",
    "ptx/mbarrier.h",
    "ptx/memory.h",
    "ptx/real.h",
    "ptx/registers.h",
    "ptx/warp.h",
    "rounded.h",
    "rounding.h",
    "runtime.h",
    "simd.h",
    "special.h",
    "std/algorithm.h",
    "std/array.h",
    "std/assert.h",
    "std/cmath.h",
    "std/cuda.h",
    "std/float.h",
    "std/functional.h",
    "std/implicit.h",
    "std/infinity.h",
    "std/iterator.h",
    "std/limits.h",
    "std/math.h",
    "std/numeric.h",
    "std/numeric_limits.h",
    "std/stddef.h",
    "std/stdint.h",
    "std/tuple.h",
    "std/type_traits.h",
    "std/types.h",
    "std/utility.h",
    "tiny_types.h",
];

/// Each file, with the names that a source includes it by.
pub(crate) const PUBLIC: &[(&str, &[&str])] = &[
    ("std/algorithm.h", &["algorithm", "cuda/std/algorithm"]),
    ("std/array.h", &["array", "cuda/std/array"]),
    ("std/assert.h", &["assert.h", "cassert", "cuda/std/cassert"]),
    ("std/cmath.h", &["math.h", "cmath", "cuda/std/cmath"]),
    ("std/float.h", &["float.h", "cfloat", "cuda/std/cfloat"]),
    ("std/functional.h", &["functional", "cuda/std/functional"]),
    ("std/iterator.h", &["iterator", "cuda/std/iterator"]),
    ("std/numeric.h", &["numeric", "cuda/std/numeric"]),
    ("std/tuple.h", &["tuple", "cuda/std/tuple"]),
    ("std/limits.h", &["limits.h", "climits", "cuda/std/climits"]),
    ("std/numeric_limits.h", &["limits", "cuda/std/limits"]),
    ("std/stddef.h", &["stddef.h", "cstddef", "cuda/std/cstddef", "stdbool.h"]),
    ("std/stddef.h", &["stdlib.h", "cstdlib", "cuda/std/cstdlib", "stdio.h", "cstdio"]),
    ("std/stddef.h", &["string.h", "cstring", "cuda/std/cstring"]),
    ("std/stdint.h", &["stdint.h", "cstdint", "cuda/std/cstdint", "inttypes.h", "cinttypes"]),
    ("std/type_traits.h", &["type_traits", "cuda/std/type_traits"]),
    ("std/types.h", &["sys/types.h"]),
    ("std/utility.h", &["utility", "cuda/std/utility"]),
    ("std/utility.h", &["initializer_list", "cuda/std/initializer_list"]),
    ("driver.h", &["cuda.h"]),
    ("runtime.h", &["cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h"]),
    ("runtime.h", &["device_functions.h", "device_atomic_functions.h", "builtin_types.h"]),
    ("runtime.h", &["vector_types.h", "vector_functions.h", "sm_61_intrinsics.h"]),
    ("runtime.h", &["driver_types.h", "cuda_device_runtime_api.h", "cuda_profiler_api.h"]),
    (HOST_LIBRARIES, &["cublas.h", "cublas_v2.h", "cublas_api.h", "cublasLt.h", "cudnn.h"]),
    (HOST_LIBRARIES, &["cusparse.h", "cusparse_v2.h", "cusolverDn.h", "cufft.h", "curand.h"]),
    (HOST_LIBRARIES, &["nccl.h", "nvrtc.h", "nvToolsExt.h", "nvtx3/nvToolsExt.h"]),
    (CUB, &["cub/cub.cuh", "cub/block/block_reduce.cuh", "cub/block/block_scan.cuh"]),
    (CUB, &["cub/block/block_load.cuh", "cub/block/block_store.cuh"]),
    (CUB, &["cub/warp/warp_reduce.cuh", "cub/warp/warp_scan.cuh"]),
    (CUB, &["cub/util_type.cuh", "cub/thread/thread_operators.cuh"]),
    ("mma.h", &["mma.h"]),
    ("pipeline.h", &["cuda_pipeline.h", "cuda_pipeline_primitives.h"]),
    ("complex.h", &["cuComplex.h"]),
    ("constants.h", &["math_constants.h"]),
    ("half.h", &["cuda_fp16.h", "hip/hip_fp16.h"]),
    ("bfloat16.h", &["cuda_bf16.h"]),
    ("float8.h", &["cuda_fp8.h"]),
    ("float6.h", &["cuda_fp6.h"]),
    ("float4.h", &["cuda_fp4.h"]),
    ("groups.h", &["cooperative_groups.h", "cooperative_groups/reduce.h"]),
    ("groups.h", &["cooperative_groups/scan.h", "cooperative_groups/memcpy_async.h"]),
    ("hip_runtime.h", &["hip/hip_runtime.h", "hip/hip_runtime_api.h", "hip/hip_common.h"]),
    ("hip_runtime.h", &["hip/device_functions.h", "hip/math_functions.h"]),
    ("hip_runtime.h", &["hip/hip_vector_types.h"]),
    ("hip_bf16.h", &["hip/hip_bf16.h"]),
    ("hip_bfloat16.h", &["hip/hip_bfloat16.h"]),
    ("hip_fp8.h", &["hip/hip_fp8.h"]),
    ("groups.h", &["hip/hip_cooperative_groups.h"]),
];

/// It stands for the headers of libraries that only host code can call.
pub(crate) const HOST_LIBRARIES: &str = "host_libraries.h";

/// It has the primitives of CUB that a warp or a block runs.
pub(crate) const CUB: &str = "cub/block.h";

/// Every public name, with its file.
pub(crate) fn public() -> impl Iterator<Item = (&'static str, &'static str)> {
    PUBLIC.iter().flat_map(|&(file, names)| names.iter().map(move |&name| (name, file)))
}

/// Whether a user's macro of this name would spoil a built-in file. Those that the files define or
/// test themselves, and the compilers' own, do not count.
pub(crate) fn clashes_with(name: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let is_in_a_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
        let words = FILES.iter().flat_map(|(_, text)| text.split(move |it| !is_in_a_word(it)));
        let own: HashSet<_> =
            FILES.iter().flat_map(|(_, text)| macros_of(text)).map(|it| it.0).collect();
        words.filter(|word| !own.contains(word)).collect()
    });
    !name.starts_with("__") && name.contains(char::is_lowercase) && WORDS.contains(name)
}

/// The macros that `text` defines, each with the rest of its line after `#define`.
pub(crate) fn macros_of(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let directives = text.lines().filter_map(|line| line.trim_start().strip_prefix('#'));
    let definitions = directives.filter_map(|it| it.trim_start().strip_prefix("define"));
    definitions.map(str::trim).filter_map(|it| Some((it.split([' ', '\t', '(']).next()?, it)))
}

/// What a built-in header brings with it, by the names that `#include` has for them. That is itself too.
pub(crate) fn reached_from<'a>(
    headers: impl IntoIterator<Item = &'a str>,
) -> BTreeSet<&'static str> {
    let (mut reached, mut pending) =
        (BTreeSet::new(), Vec::from_iter(headers.into_iter().map(Cow::from)));
    while let Some(name) = pending.pop() {
        if let Some((name, text)) = header(&name).filter(|(name, _)| reached.insert(*name)) {
            let operands = text.lines().filter_map(|line| line.strip_prefix("#include "));
            let names = operands.map(|it| it.trim_matches(['"', '<', '>']).to_owned().into());
            pending.extend(names.filter(|it| it != name));
        }
    }
    reached
}

/// The macros that `headers` define.
pub(crate) fn macros_in(headers: &BTreeSet<&str>) -> impl Iterator<Item = &'static str> {
    let files = FILES.iter().filter(|(name, _)| headers.contains(name));
    files.flat_map(|(_, text)| macros_of(text)).map(|(name, _)| name)
}

/// The text of a file, or of a public name.
fn header(name: &str) -> Option<(&'static str, Cow<'static, str>)> {
    if let Some(&(name, text)) = FILES.iter().find(|(file, _)| *file == name) {
        return Some((name, text.into()));
    }
    let (name, file) = public().find(|(public, _)| *public == name)?;
    let files = [file].into_iter().chain(name.starts_with("cuda/std/").then_some("std/cuda.h"));
    Some((name, files.map(|file| format!("#include \"polygpu/{file}\"\n")).collect()))
}

/// HIP has these for more types than CUDA, such as `atomicMax` of a float, which sources supply.
const ATOMICS: [&str; 9] = [
    "atomicAdd",
    "atomicSub",
    "atomicExch",
    "atomicMin",
    "atomicMax",
    "atomicAnd",
    "atomicOr",
    "atomicXor",
    "atomicCAS",
];

/// What one compilation is given of all this. The default is nothing.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub(crate) struct BuiltIns {
    /// The files and public names that it may include.
    pub headers: BTreeSet<&'static str>,
    /// The headers that go ahead of the source, in order.
    pub ahead: Vec<&'static str>,
    /// The macros by which the source switches a part of those off.
    pub switches: BTreeSet<String>,
    /// The source's own types and variables that those have too. Ours get other names.
    pub renamed: BTreeSet<String>,
    /// Names that the source has a use for, and that must therefore not be macros at its start.
    pub freed: BTreeSet<String>,
    /// What the source declares at file scope.
    pub globals: BTreeSet<String>,
    /// clang cannot compile that if it also takes plain functions for device functions.
    pub redeclares_a_kernel: bool,
    /// The source includes NVIDIA's own libcu++, whose definitions ours have to agree with.
    pub meets_libcudacxx: bool,
    /// The user's macros, such as `max` or `Type`, that are also words of the built-in files. Each
    /// has what follows `#define`.
    pub clashing: BTreeMap<String, String>,
}

impl BuiltIns {
    /// The atomics of which the source has overloads of its own.
    pub fn overloaded_atomics(&self) -> impl Iterator<Item = &'static str> {
        ATOMICS.into_iter().filter(|name| self.globals.contains(*name))
    }

    /// The directives that go directly ahead of the source.
    pub fn preamble(&self) -> String {
        let switches = self.switches.iter().map(|name| format!("#define {name}\n"));
        let renamed =
            self.renamed.iter().map(|name| format!("#define {name} polygpu_own_{name}\n"));
        let includes = self.ahead.iter().map(|name| format!("#include <{name}>\n"));
        let undefines = |names: &BTreeSet<String>| -> String {
            names.iter().map(|name| format!("#undef {name}\n")).collect()
        };
        let ahead: String = switches.chain(renamed).chain(includes).collect();
        self.shield(&(ahead + &undefines(&self.switches) + &undefines(&self.renamed)))
            + &undefines(&self.freed)
    }

    /// `includes`, with the clashing macros undefined for as long as they are read. NVRTC has no
    /// `#pragma push_macro`, so each is defined again from its text.
    fn shield(&self, includes: &str) -> String {
        let (mut before, mut after) = (String::new(), String::new());
        for (name, definition) in &self.clashing {
            let mark = format!("POLYGPU_HID_{name}");
            before += &format!("#ifdef {name}\n#undef {name}\n#define {mark}\n#endif\n");
            after += &format!("#ifdef {mark}\n#undef {mark}\n#define {definition}\n\n#endif\n");
        }
        before + includes + &after
    }

    /// The name and text of each header that the compiler needs.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, Cow<'static, str>)> {
        self.headers.iter().filter_map(|name| header(name)).map(|(name, text)| {
            (name, if name.starts_with("polygpu/") { text } else { self.shield(&text).into() })
        })
    }
}
