//! Taking names away from the header that hipRTC puts in front of every source.
//!
//! That header cannot be left out or edited, but macros on the command line reach it. `-DNAME=
//! polygpu_hip_NAME` renames all that it declares and uses by that name, and an `#undef` at the top
//! of our own text frees the name again. A whole section goes when its include guard is defined.

use crate::include::Part;
use crate::job::{CompileJob, Dialect};

/// What `prelude/rocm_cuda.h` and `prelude/arithmetic.h` define, but for the generated names.
const CUDA_BUILT_INS: &str = "\
    dim3 threadIdx blockIdx blockDim gridDim warpSize __lane_id __activemask __syncwarp \
    __ballot __any __all __shfl __shfl_up __shfl_down __shfl_xor \
    __ballot_sync __any_sync __all_sync __match_any_sync __match_all_sync \
    __shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync \
    min max umin umax llmin llmax ullmin ullmax __popc __popcll __clz __clzll __ffs __ffsll __fns \
    __mul24 __umul24 __hadd __rhadd __uhadd __urhadd __sad __usad __saturatef __byte_perm \
    __funnelshift_l __funnelshift_lc __funnelshift_r __funnelshift_rc \
    int32_t uint32_t int64_t uint64_t";

/// What `include/intrinsics.h` defines, and some version of HIP has or may come to have.
const INTRINSICS: &str = "\
    __reduce_add_sync __reduce_min_sync __reduce_max_sync __reduce_and_sync __reduce_or_sync \
    __reduce_xor_sync __uni_sync __nanosleep __tanhf __brkpt atomicInc_system atomicDec_system";

const FLOAT16_GUARDS: &[&str] = &["HIP_INCLUDE_HIP_AMD_DETAIL_HIP_FP16_H"];
const GROUPS_GUARDS: &[&str] = &[
    "HIP_INCLUDE_HIP_AMD_DETAIL_HIP_COOPERATIVE_GROUPS_H",
    "HIP_INCLUDE_HIP_AMD_DETAIL_HIP_COOPERATIVE_GROUPS_HELPER_H",
];

/// What one job must not see of HIP's.
pub(super) struct Hidden {
    names: Vec<String>,
    guards: Vec<&'static str>,
}

impl Hidden {
    pub fn from(job: &CompileJob) -> Self {
        let is_cuda = job.dialect == Dialect::Cuda;
        let has = |part| is_cuda || job.built_ins.parts.contains(&part);
        let lists = [
            // hipRTC 6 has a part of `std`, and 7 a smaller one.
            (is_cuda || !job.built_ins.names.is_empty(), "std"),
            (has(Part::Intrinsics), INTRINSICS),
            (is_cuda, CUDA_BUILT_INS),
        ];
        let lists = lists.into_iter().filter(|(applies, _)| *applies);
        let mut names: Vec<_> =
            lists.flat_map(|(_, list)| list.split_whitespace()).map(String::from).collect();
        if is_cuda {
            names.extend(vector_types().chain(conversions()));
        }
        let guards = [(Part::Float16, FLOAT16_GUARDS), (Part::Groups, GROUPS_GUARDS)];
        let guards = guards.into_iter().filter(|(part, _)| has(*part)).flat_map(|(_, list)| list);
        Self { names, guards: guards.copied().collect() }
    }

    /// For the command line.
    pub fn options(&self) -> impl Iterator<Item = String> {
        let renamed = self.names.iter().map(|name| format!("-D{name}=polygpu_hip_{name}"));
        renamed.chain(self.guards.iter().map(|guard| format!("-D{guard}")))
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
