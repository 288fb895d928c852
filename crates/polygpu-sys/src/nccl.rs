//! NVIDIA's NCCL and AMD's RCCL, which export the same functions. Versions here are NCCL's, and
//! RCCL reports the one that it follows: 2.20 in ROCm 6.2.

use std::ffi::{c_char, c_int, c_void};

pub use types::*;

use crate::search::Wanted;

/// Where NCCL is to be found.
#[cfg(feature = "cuda")]
pub const NCCL: Wanted = Wanted {
    variable: Some("POLYGPU_NCCL_LIB"),
    stem: "libnccl",
    witness: "ncclGetVersion",
    names: &["libnccl.so.2"],
    obsolete: None,
    folders: &[
        "$CUDA_HOME/lib64",
        "$CONDA_PREFIX/lib",
        "$VIRTUAL_ENV/lib/python*/site-packages/nvidia/nccl/lib",
        "$CONDA_PREFIX/lib/python*/site-packages/nvidia/nccl/lib",
        "/usr/local/cuda/lib64",
    ],
};

/// Where RCCL is to be found.
#[cfg(feature = "rocm")]
pub const RCCL: Wanted = Wanted {
    variable: Some("POLYGPU_RCCL_LIB"),
    stem: "librccl",
    witness: "ncclGetVersion",
    names: &["librccl.so.1"],
    obsolete: None,
    folders: crate::hip::LIBRARY_FOLDERS,
};

mod types {
    use std::ffi::{c_char, c_int, c_uint};

    types! {
        aliases {}
        handles {
            ncclComm_t;
            // RCCL has a `hipStream_t` in its place.
            cudaStream_t;
        }
        enums {
            ncclResult_t {
                ncclSuccess = 0,
                ncclUnhandledCudaError = 1,
                ncclSystemError = 2,
                ncclInternalError = 3,
                ncclInvalidArgument = 4,
                ncclInvalidUsage = 5,
                ncclRemoteError = 6,
                ncclInProgress [2, 14] = 7,
            }
            ncclRedOp_t {
                ncclSum = 0,
                ncclProd = 1,
                ncclMax = 2,
                ncclMin = 3,
                ncclAvg = 4,
            }
            ncclDataType_t {
                ncclInt8 = 0,
                ncclUint8 = 1,
                ncclInt32 = 2,
                ncclUint32 = 3,
                ncclInt64 = 4,
                ncclUint64 = 5,
                ncclFloat16 = 6,
                ncclFloat32 = 7,
                ncclFloat64 = 8,
                ncclBfloat16 = 9,
            }
        }
        constants {}
        structs {
            ncclUniqueId {
                internal: [c_char; 128],
            }
            // Later versions add fields, and go by `size` and `version` to see which are there.
            ncclConfig_t [2, 18] {
                size: usize,
                magic: c_uint,
                version: c_uint,
                blocking: c_int,
                cgaClusterSize: c_int,
                minCTAs: c_int,
                maxCTAs: c_int,
                netName: *const c_char,
                splitShare: c_int,
                // It is padding before 2.26, which reads it whatever `version` says.
                trafficClass as "_padding": c_int,
            }
        }
    }
}

/// The settings that leave everything to the library, as 2.18.1 defines them.
pub const NCCL_CONFIG_INITIALIZER: ncclConfig_t = ncclConfig_t {
    size: size_of::<ncclConfig_t>(),
    magic: 0xcafe_beef,
    version: 21801,
    blocking: c_int::MIN,
    cgaClusterSize: c_int::MIN,
    minCTAs: c_int::MIN,
    maxCTAs: c_int::MIN,
    netName: std::ptr::null(),
    splitShare: c_int::MIN,
    trafficClass: c_int::MIN,
};

functions! {
    status ncclResult_t;

    required [2, 13] ncclGetVersion(version: *mut c_int);
    required [2, 13] ncclGetLastError(comm: ncclComm_t) -> *const c_char;
    required [2, 13] ncclGetUniqueId(id: *mut ncclUniqueId);
    required [2, 14] ncclCommInitRankConfig(comm: *mut ncclComm_t, size: c_int, id: ncclUniqueId, rank: c_int, config: *mut ncclConfig_t);
    required [2, 13] ncclCommGetAsyncError(comm: ncclComm_t, status: *mut ncclResult_t);
    required [2, 13] ncclCommCount(comm: ncclComm_t, size: *mut c_int);
    required [2, 13] ncclCommDestroy(comm: ncclComm_t);
    required [2, 13] ncclCommAbort(comm: ncclComm_t);
    required [2, 13] ncclGroupStart();
    required [2, 13] ncclGroupEnd();
    required [2, 13] ncclAllReduce(
        input: *const c_void, output: *mut c_void, count: usize, element: ncclDataType_t,
        reduction: ncclRedOp_t, comm: ncclComm_t, stream: cudaStream_t);
    required [2, 13] ncclReduceScatter(
        input: *const c_void, output: *mut c_void, count: usize, element: ncclDataType_t,
        reduction: ncclRedOp_t, comm: ncclComm_t, stream: cudaStream_t);
    required [2, 13] ncclAllGather(
        input: *const c_void, output: *mut c_void, count: usize, element: ncclDataType_t,
        comm: ncclComm_t, stream: cudaStream_t);
    required [2, 13] ncclBroadcast(
        input: *const c_void, output: *mut c_void, count: usize, element: ncclDataType_t,
        root: c_int, comm: ncclComm_t, stream: cudaStream_t);
    required [2, 13] ncclSend(
        input: *const c_void, count: usize, element: ncclDataType_t,
        peer: c_int, comm: ncclComm_t, stream: cudaStream_t);
    required [2, 13] ncclRecv(
        output: *mut c_void, count: usize, element: ncclDataType_t,
        peer: c_int, comm: ncclComm_t, stream: cudaStream_t);
}
