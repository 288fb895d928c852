//! Built-in headers that a source can use without including them.
//!
//! nvcc has `INFINITY` or `__dp4a` with no include, so sources count on them. Putting them all in the
//! prelude would slow every compile, so each goes ahead only of a source that uses one of its names.
//! None changes the meaning of code that compiles without it.

use crate::Backend;

/// A header, and the names for which it is wanted.
pub(crate) struct Implicit {
    /// A public name where the toolkit's header is to win, if that is on the path.
    pub header: &'static str,
    /// What it has besides its macros, between spaces. A `*` stands for any text.
    names: &'static str,
    /// Those that need it, if not all do.
    backends: Option<&'static [Backend]>,
    /// It has only functions, and NVRTC has them built in. A source's own are further overloads.
    pub is_built_into_nvrtc: bool,
}

const fn implicit(header: &'static str, names: &'static str) -> Implicit {
    Implicit { header, names, backends: None, is_built_into_nvrtc: false }
}

const fn functions(
    header: &'static str,
    backends: &'static [Backend],
    names: &'static str,
) -> Implicit {
    Implicit { header, names, backends: Some(backends), is_built_into_nvrtc: true }
}

const OFF_NVIDIA: &[Backend] = &[Backend::Rocm, Backend::Host];

/// They go ahead of the source in this order, the integers first.
pub(crate) const IMPLICIT: &[Implicit] = &[
    implicit(
        "polygpu/integers.h",
        "int8_t int16_t int32_t int64_t intptr_t uint8_t uint16_t uint32_t uint64_t uintptr_t",
    ),
    implicit("polygpu/std/stdint.h", "intmax_t uintmax_t int_*_t uint_*_t"),
    implicit("polygpu/std/types.h", "uchar ushort uint ulong ssize_t clock_t time_t"),
    implicit("polygpu/std/limits.h", ""),
    implicit("polygpu/std/float.h", ""),
    implicit("polygpu/std/math.h", "float_t double_t"),
    implicit("polygpu/std/stddef.h", ""),
    functions(
        "polygpu/promotions.h",
        &[Backend::Cuda],
        "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10 \
         log1p sqrt cbrt rsqrt erf erfc tgamma lgamma ceil floor trunc round rint fabs pow atan2 \
         hypot fmod fmin fmax fdim copysign",
    ),
    implicit(
        "polygpu/runtime.h",
        "cudaRound* cudaStream_t cudaError_t cudaSuccess cudaGridDependencySynchronize \
         cudaTriggerProgrammaticLaunchCompletion",
    ),
    functions("polygpu/rounded.h", &[Backend::Rocm], "__f*_rn __d*_rn"),
    functions("polygpu/directed.h", OFF_NVIDIA, "__*_rz __*_rd __*_ru __fmaf_ieee_rn"),
    functions("polygpu/simd.h", OFF_NVIDIA, "__v* __dp4a __dp2a_*"),
    functions("polygpu/nvrtc_dots.h", &[Backend::Cuda], "__dp4a __dp2a_*"),
    functions(
        "polygpu/intrinsics.h",
        Backend::ALL,
        "__reduce_*_sync __ldg __ldc* __ldlu __stwb __stc* __stwt atomicAdd atomicCAS atomic*_block \
         atomic*_system __fns __uni_sync __nanosleep __tanhf __brkpt __cvta_* \
         __nvvm_get_smem_pointer polygpu_spill_begin",
    ),
    implicit("polygpu/maskless.h", ""),
    Implicit {
        backends: Some(&[Backend::Host]),
        ..implicit(
            "polygpu/special.h",
            "j0 j1 jn y0 y1 yn j0f j1f jnf y0f y1f ynf cyl_bessel_* erfcx erfcxf norm normf rnorm \
             rnormf __isnan* __isinf* __finite* __signbit*",
        )
    },
    implicit(
        "cuda_fp16.h",
        "half half2 nv_half* __nv_half* __*half* __halves2half2 make_half2 hexp* h2exp* hlog* h2log* \
         htanh* h2tanh* hsqrt h2sqrt hrsqrt h2rsqrt hrcp h2rcp hsin h2sin hcos h2cos hceil h2ceil \
         hfloor h2floor htrunc h2trunc hrint h2rint __hadd* __hsub* __hmul* __hdiv __h2div __hfma* \
         __hneg* __habs* __hmin* __hmax* __hcmadd __his* __heq* __hne* __hl* __hg* __hb* __low* \
         __high*",
    ),
    implicit("cuda_bf16.h", "nv_bfloat16* __*bfloat16* make_bfloat162"),
];

impl Implicit {
    pub fn serves(&self, backend: Backend) -> bool {
        self.backends.is_none_or(|it| it.contains(&backend))
    }

    /// A test for its names.
    pub fn names(&self) -> impl Fn(&str) -> bool {
        let text = super::FILES.iter().filter(|(name, _)| *name == self.header).map(|it| it.1);
        let macros = text.flat_map(super::macros_of).map(|(name, _)| name);
        let listed =
            self.names.split_whitespace().chain(macros.filter(|it| !it.starts_with("POLYGPU_")));
        let (patterns, mut exact): (Vec<_>, Vec<_>) = listed.partition(|it| it.contains('*'));
        exact.sort_unstable();
        move |name| {
            exact.binary_search(&name).is_ok() || patterns.iter().any(|it| matches(it, name))
        }
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return name == pattern };
    let Some(name) = name.strip_prefix(start) else { return false };
    match pattern.split_once('*') {
        Some((middle, end)) => name.strip_suffix(end).is_some_and(|it| it.contains(middle)),
        None => name.ends_with(pattern),
    }
}

#[cfg(test)]
mod tests {
    use super::IMPLICIT;
    use crate::cpp::names::Names;
    use crate::cpp::preprocess::preprocess_alone;
    use crate::include::FILES;

    #[test]
    fn a_name_brings_its_own_part_and_no_other() {
        let cases: [(&str, &[&str]); 6] = [
            ("INFINITY", &["polygpu/std/math.h"]),
            ("INT64_MAX", &["polygpu/std/stdint.h"]),
            ("h2rsqrt", &["cuda_fp16.h"]),
            ("__int2bfloat16_rn", &["cuda_bf16.h"]),
            ("M_TILES", &[]),
            ("__host__", &[]),
        ];
        for (name, headers) in cases {
            let having = IMPLICIT
                .iter()
                .filter(|implicit| implicit.names()(name))
                .map(|implicit| implicit.header);
            assert_eq!(Vec::from_iter(having), headers, "{name}");
        }
    }

    #[test]
    fn each_name_of_the_16_bit_floats_is_listed() {
        let text =
            |name: &str| FILES.iter().find(|it| it.0 == format!("polygpu/{name}")).unwrap().1;
        let both = [text("float16_types.h"), text("float16_functions.h")].concat();
        let whole = [text("half.h"), text("bfloat16.h")].concat();
        let whole = whole.replace("#include \"polygpu/float16_functions.h\"", &both);
        let code = preprocess_alone(&whole);
        let declared = Names::of(&code.tokens).global;
        assert!(declared.len() > 200, "{}", declared.len());
        for name in
            declared.keys().filter(|it| !it.starts_with("polygpu") && !it.starts_with("__s"))
        {
            assert!(IMPLICIT.iter().any(|implicit| implicit.names()(name)), "{name}");
        }
    }
}
