//! Taking names away from the header that hipRTC puts in front of every source.
//!
//! That header cannot be left out or edited, but macros on the command line reach it. `-DNAME=
//! polygpu_hip_NAME` renames all that it declares and uses by that name, and an `#undef` at the top
//! of our own text frees the name again. A whole section goes when its include guard is defined.

use crate::job::CompileJob;

/// What `prelude/rocm_built_ins.h`, `include/integers.h` and `prelude/arithmetic.h` define, but for the generated names.
const CUDA_BUILT_INS: &str = "\
    dim3 threadIdx blockIdx blockDim gridDim warpSize __lane_id __activemask __syncwarp \
    __ballot __any __all __shfl __shfl_up __shfl_down __shfl_xor \
    __ballot_sync __any_sync __all_sync __match_any_sync __match_all_sync \
    __shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync \
    min max umin umax llmin llmax ullmin ullmax __popc __popcll __clz __clzll __ffs __ffsll __fns \
    __mul24 __umul24 __hadd __rhadd __uhadd __urhadd __sad __usad __saturatef __byte_perm \
    __funnelshift_l __funnelshift_lc __funnelshift_r __funnelshift_rc \
    int32_t uint32_t int64_t uint64_t std";

/// What `include/intrinsics.h` defines, and some version of HIP has or may come to have.
const INTRINSICS: &str = "\
    __reduce_add_sync __reduce_min_sync __reduce_max_sync __reduce_and_sync __reduce_or_sync \
    __reduce_xor_sync __uni_sync __nanosleep __tanhf __brkpt atomicInc_system atomicDec_system";

/// What `include/rounded.h` defines. HIP's are fused with their neighbours, or approximate.
const ROUNDED: &str = "\
    __fadd_rn __fsub_rn __fmul_rn __fdiv_rn __frcp_rn __fsqrt_rn __frsqrt_rn \
    __dadd_rn __dsub_rn __dmul_rn __ddiv_rn __drcp_rn __dsqrt_rn";

/// What HIP has at file scope, and NVIDIA's compiler leaves free. Each stays unless the source has
/// its own.
const BEYOND_CUDA: &str = "\
    uchar ushort uint ulong ullong clock_t texture Cond_t hip_impl hip_bfloat16 ucharHolder powi \
    powif abort amd_mixed_dot wall_clock64 get_native_vector make_vector_type isgreater \
    isgreaterequal isless islessequal islessgreater isunordered isnormal fpclassify \
    atomicAddNoRet safeAtomicAdd safeAtomicMin safeAtomicMax unsafeAtomicAdd unsafeAtomicMin \
    unsafeAtomicMax";

/// The guards of HIP's 16-bit floats and cooperative groups.
const GUARDS: [&str; 3] = [
    "HIP_INCLUDE_HIP_AMD_DETAIL_HIP_FP16_H",
    "HIP_INCLUDE_HIP_AMD_DETAIL_HIP_COOPERATIVE_GROUPS_H",
    "HIP_INCLUDE_HIP_AMD_DETAIL_HIP_COOPERATIVE_GROUPS_HELPER_H",
];

/// What one job must not see of HIP's.
pub(super) struct Hidden {
    names: Vec<String>,
}

impl Hidden {
    pub fn from(job: &CompileJob) -> Self {
        let own = |name: &&str| job.built_ins.globals.contains(*name);
        let always =
            [CUDA_BUILT_INS, INTRINSICS, ROUNDED].into_iter().flat_map(str::split_whitespace);
        let listed = always.chain(BEYOND_CUDA.split_whitespace().filter(own));
        let names = listed.chain(job.built_ins.overloaded_atomics()).map(String::from);
        Self { names: names.chain(vector_types()).chain(conversions()).collect() }
    }

    /// For the command line.
    pub fn options(&self) -> impl Iterator<Item = String> {
        let renamed = self.names.iter().map(|name| format!("-D{name}=polygpu_hip_{name}"));
        renamed.chain(GUARDS.iter().map(|guard| format!("-D{guard}")))
    }

    /// For the top of the text.
    pub fn undefines(&self) -> String {
        self.names.iter().map(|name| format!("#undef {name}\n")).collect()
    }
}

/// `float4` and `make_float4`, and the like.
fn vector_types() -> impl Iterator<Item = String> {
    let integers = ["char", "short", "int", "long", "longlong"];
    let elements = integers.into_iter().flat_map(|name| [name.into(), format!("u{name}")]);
    (elements.chain(["float".into(), "double".into()]))
        .flat_map(|element| (1..=4).map(move |count| format!("{element}{count}")))
        .flat_map(|name| [format!("make_{name}"), name])
}

/// `__float2int_rz` and `__int2float_rz`, and the like.
fn conversions() -> impl Iterator<Item = String> {
    let pairs = ["int", "uint", "ll", "ull"].into_iter().flat_map(|integer| {
        ["float", "double"].map(|real| [format!("{real}2{integer}"), format!("{integer}2{real}")])
    });
    (pairs.flatten().chain(["double2float".into()]))
        .flat_map(|name| ["rn", "rz", "rd", "ru"].map(|mode| format!("__{name}_{mode}")))
}
