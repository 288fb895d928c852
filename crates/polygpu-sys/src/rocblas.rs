//! AMD's BLAS. Versions here are those of the ROCm release that ships it.
//!
//! These declarations are the same from 5.5 to 7.2, which is not so for hipBLAS.

use std::ffi::c_void;

pub use types::*;

use crate::hip::{LIBRARY_FOLDERS, hipStream_t};
use crate::search::Wanted;

/// Where it is to be found.
pub const LIBRARY: Wanted = Wanted {
    variable: Some("POLYGPU_ROCBLAS_LIB"),
    stem: "librocblas",
    witness: "rocblas_create_handle",
    names: if cfg!(windows) { &["rocblas.dll"] } else { &["librocblas.so.5", "librocblas.so.4"] },
    obsolete: None,
    folders: LIBRARY_FOLDERS,
};

mod types {
    types! {
        aliases {
            rocblas_int = i32;
            rocblas_stride = i64;
        }
        handles {
            rocblas_handle;
        }
        enums {
            rocblas_status {
                rocblas_status_success = 0,
                rocblas_status_invalid_handle = 1,
                rocblas_status_not_implemented = 2,
                rocblas_status_invalid_pointer = 3,
                rocblas_status_invalid_size = 4,
                rocblas_status_memory_error = 5,
                rocblas_status_internal_error = 6,
                rocblas_status_perf_degraded = 7,
                rocblas_status_invalid_value = 11,
            }
            rocblas_operation {
                rocblas_operation_none = 111,
                rocblas_operation_transpose = 112,
            }
            rocblas_datatype {
                rocblas_datatype_f16_r = 150,
                rocblas_datatype_f32_r = 151,
                rocblas_datatype_f64_r = 152,
                rocblas_datatype_bf16_r = 168,
            }
            rocblas_pointer_mode {
                rocblas_pointer_mode_host = 0,
            }
            rocblas_atomics_mode {
                rocblas_atomics_not_allowed = 0,
            }
            rocblas_gemm_algo {
                rocblas_gemm_algo_standard = 0,
            }
        }
        constants {}
        structs {}
    }
}

functions! {
    status rocblas_status;

    required [5, 5] rocblas_create_handle(handle: *mut rocblas_handle);
    required [5, 5] rocblas_destroy_handle(handle: rocblas_handle);
    required [5, 5] rocblas_set_pointer_mode(handle: rocblas_handle, mode: rocblas_pointer_mode);
    required [5, 5] rocblas_set_atomics_mode(handle: rocblas_handle, mode: rocblas_atomics_mode);
    required [5, 5] rocblas_set_stream(handle: rocblas_handle, stream: hipStream_t);
    required [5, 5] rocblas_set_workspace(handle: rocblas_handle, workspace: *mut c_void, bytes: usize);
    required [5, 5] rocblas_gemm_ex(
        handle: rocblas_handle, op_a: rocblas_operation, op_b: rocblas_operation,
        m: rocblas_int, n: rocblas_int, k: rocblas_int, alpha: *const c_void,
        a: *const c_void, a_type: rocblas_datatype, lda: rocblas_int,
        b: *const c_void, b_type: rocblas_datatype, ldb: rocblas_int,
        beta: *const c_void, c: *const c_void, c_type: rocblas_datatype, ldc: rocblas_int,
        d: *mut c_void, d_type: rocblas_datatype, ldd: rocblas_int,
        compute: rocblas_datatype, algorithm: rocblas_gemm_algo, solution: i32, flags: u32);
    required [5, 5] rocblas_gemm_strided_batched_ex(
        handle: rocblas_handle, op_a: rocblas_operation, op_b: rocblas_operation,
        m: rocblas_int, n: rocblas_int, k: rocblas_int, alpha: *const c_void,
        a: *const c_void, a_type: rocblas_datatype, lda: rocblas_int, stride_a: rocblas_stride,
        b: *const c_void, b_type: rocblas_datatype, ldb: rocblas_int, stride_b: rocblas_stride,
        beta: *const c_void,
        c: *const c_void, c_type: rocblas_datatype, ldc: rocblas_int, stride_c: rocblas_stride,
        d: *mut c_void, d_type: rocblas_datatype, ldd: rocblas_int, stride_d: rocblas_stride,
        batch: rocblas_int, compute: rocblas_datatype, algorithm: rocblas_gemm_algo,
        solution: i32, flags: u32);
}
