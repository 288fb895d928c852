//! Built-in headers that a source can use without including them.
//!
//! nvcc has `INFINITY` or `__dp4a` with no include, so sources count on them. Yet putting them in
//! the prelude would slow every compile, and break each source that defines such a name itself. So
//! they come on demand: when a compile fails for a name that one of these parts has, it is run again
//! with that part ahead of the source.

/// A set of names that come together. They go ahead of the source in this order.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Integers,
    ShortNames,
    Limits,
    FloatLimits,
    MathConstants,
    Assert,
    Offsets,
    /// The maths functions for integers and for mixed arguments, which NVRTC lacks.
    Promotions,
    Standard,
    Runtime,
    Intrinsics,
    SpecialFunctions,
    NvrtcDots,
    /// The whole of the 16-bit floats, in place of the portable prelude's and HIP's.
    Float16,
    /// Our cooperative groups, in place of HIP's.
    Groups,
    UnusedPtx,
}

struct Definition {
    part: Part,
    headers: &'static [&'static str],
    /// What it has besides the macros of its headers, between spaces. A `*` stands for any text.
    names: &'static str,
}

const DEFINITIONS: &[Definition] = &[
    Definition {
        part: Part::Integers,
        headers: &["polygpu/std/stdint.h"],
        names: "int*_t uint*_t",
    },
    Definition {
        part: Part::ShortNames,
        headers: &["polygpu/std/types.h"],
        names: "uchar ushort uint ulong ssize_t",
    },
    Definition { part: Part::Limits, headers: &["polygpu/std/limits.h"], names: "" },
    Definition { part: Part::FloatLimits, headers: &["polygpu/std/float.h"], names: "" },
    Definition { part: Part::MathConstants, headers: &["polygpu/std/math.h"], names: "" },
    Definition { part: Part::Assert, headers: &["polygpu/std/assert.h"], names: "" },
    Definition { part: Part::Offsets, headers: &["polygpu/std/stddef.h"], names: "" },
    Definition { part: Part::Promotions, headers: &["polygpu/promotions.h"], names: "" },
    Definition {
        part: Part::Standard,
        headers: &[
            "polygpu/std/stdint.h",
            "polygpu/std/cmath.h",
            "polygpu/std/numeric_limits.h",
            "polygpu/std/algorithm.h",
        ],
        names: "std",
    },
    Definition {
        part: Part::Runtime,
        headers: &["polygpu/runtime.h"],
        names: "cudaRound* cudaStream_t cudaError_t",
    },
    Definition {
        part: Part::Intrinsics,
        headers: &["polygpu/intrinsics.h"],
        names: "__v* __dp* __reduce_* __ld* __st* atomic* __f*_rz __f*_rd __f*_ru __d*_rz __d*_rd \
                __d*_ru __int2float_r* __uint2float_r* __ll2float_r* __ull2float_r* __ll2double_r* \
                __ull2double_r* __fmaf_ieee_rn __fns __uni_sync __nanosleep __tanhf __brkpt \
                __cvta_*",
    },
    Definition {
        part: Part::SpecialFunctions,
        headers: &["polygpu/special.h"],
        names: "j0 j1 jn y0 y1 yn j0f j1f jnf y0f y1f ynf cyl_bessel_* erfcx* norm normf rnorm \
                rnormf __isnan* __isinf* __finite* __signbit*",
    },
    // These are missed only by the assembler, which has their mangled names.
    Definition {
        part: Part::NvrtcDots,
        headers: &["polygpu/nvrtc_dots.h"],
        names: "_Z6__dp4a* _Z9__dp2a*",
    },
    // By their public names, so that the toolkit's win if they are on the path.
    Definition {
        part: Part::Float16,
        headers: &["cuda_fp16.h", "cuda_bf16.h"],
        names: "half half2 nv_half* nv_bfloat16* __nv_half* __nv_bfloat16* __h* __low* __bfloat16* \
                make_half2 make_bfloat162 *half *half_r* *2half2 *half2_rn *bfloat16 *bfloat16_r* \
                *bfloat162 *bfloat162_rn h*sqrt h*rcp hexp* h2exp* hlog* h2log* h*sin h*cos \
                htanh* h2tanh* h*ceil h*floor h*trunc h*rint polygpu/ahead/float16",
    },
    Definition {
        part: Part::Groups,
        headers: &["cooperative_groups.h"],
        names: "polygpu/ahead/groups",
    },
    Definition { part: Part::UnusedPtx, headers: &["polygpu/unused_ptx.h"], names: "" },
];

impl Part {
    /// The parts that have `name`.
    pub fn having(name: &str) -> impl Iterator<Item = Self> {
        let matches = move |pattern: &str| match pattern.split_once('*') {
            Some(("", rest)) if rest.ends_with('*') => name.contains(rest.trim_end_matches('*')),
            Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => name == pattern,
        };
        let has_it = move |definition: &&Definition| {
            definition.names.split_whitespace().any(matches)
                || matches!(definition.headers, [only] if macros(only).any(|own| own == name))
        };
        DEFINITIONS.iter().filter(has_it).map(|definition| definition.part)
    }

    /// The lines that bring it in.
    pub fn includes(self) -> String {
        let own = DEFINITIONS.iter().filter(|definition| definition.part == self);
        own.flat_map(|it| it.headers).map(|header| format!("#include <{header}>\n")).collect()
    }
}

/// The macros that a built-in file defines.
fn macros(file: &str) -> impl Iterator<Item = &'static str> {
    let text = super::FILES.iter().filter(move |(name, _)| *name == file).map(|(_, text)| *text);
    text.flat_map(super::macros_of).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::Part;

    #[test]
    fn a_name_brings_its_own_part_and_no_other() {
        let cases: [(&str, &[Part]); 7] = [
            ("INFINITY", &[Part::MathConstants]),
            ("INT64_MAX", &[Part::Integers]),
            ("__dp4a", &[Part::Intrinsics]),
            ("h2rsqrt", &[Part::Float16]),
            ("__int2bfloat16_rz", &[Part::Float16]),
            ("M_TILES", &[]),
            ("value", &[]),
        ];
        for (name, parts) in cases {
            assert_eq!(Part::having(name).collect::<Vec<_>>(), parts, "{name}");
        }
    }
}
