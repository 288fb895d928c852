//! NVIDIA's run-time compiler, from 12.0 on.

use std::ffi::{c_char, c_int};

pub use types::*;

use crate::search::Wanted;

/// Where the compiler is to be found.
pub const LIBRARY: Wanted = Wanted {
    variable: Some("POLYGPU_NVRTC_LIB"),
    stem: "libnvrtc",
    witness: "nvrtcVersion",
    names: if cfg!(windows) {
        &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
    } else {
        &["libnvrtc.so.13", "libnvrtc.so.12"]
    },
    obsolete: None,
    folders: crate::cuda::toolkit_folders!("cuda_nvrtc"),
};

mod types {
    types! {
        aliases {}
        handles {
            nvrtcProgram;
        }
        enums {
            nvrtcResult {
                NVRTC_SUCCESS = 0,
                NVRTC_ERROR_OUT_OF_MEMORY = 1,
                NVRTC_ERROR_PROGRAM_CREATION_FAILURE = 2,
                NVRTC_ERROR_INVALID_INPUT = 3,
                NVRTC_ERROR_INVALID_PROGRAM = 4,
                NVRTC_ERROR_INVALID_OPTION = 5,
                NVRTC_ERROR_COMPILATION = 6,
                NVRTC_ERROR_BUILTIN_OPERATION_FAILURE = 7,
                NVRTC_ERROR_INTERNAL_ERROR = 11,
            }
        }
        constants {}
        structs {}
    }
}

functions! {
    status nvrtcResult;

    required [12, 0] nvrtcVersion(major: *mut c_int, minor: *mut c_int);
    required [12, 0] nvrtcGetNumSupportedArchs(count: *mut c_int);
    required [12, 0] nvrtcGetSupportedArchs(architectures: *mut c_int);
    required [12, 0] nvrtcCreateProgram(
        program: *mut nvrtcProgram, source: *const c_char, name: *const c_char, header_count: c_int,
        headers: *const *const c_char, header_names: *const *const c_char);
    required [12, 0] nvrtcDestroyProgram(program: *mut nvrtcProgram);
    required [12, 0] nvrtcAddNameExpression(program: nvrtcProgram, expression: *const c_char);
    required [12, 0] nvrtcGetLoweredName(program: nvrtcProgram, expression: *const c_char, symbol: *mut *const c_char);
    required [12, 0] nvrtcCompileProgram(program: nvrtcProgram, count: c_int, options: *const *const c_char);
    required [12, 0] nvrtcGetProgramLogSize(program: nvrtcProgram, bytes: *mut usize);
    required [12, 0] nvrtcGetProgramLog(program: nvrtcProgram, log: *mut c_char);
    required [12, 0] nvrtcGetCUBINSize(program: nvrtcProgram, bytes: *mut usize);
    required [12, 0] nvrtcGetCUBIN(program: nvrtcProgram, cubin: *mut c_char);
    required [12, 0] nvrtcGetPTXSize(program: nvrtcProgram, bytes: *mut usize);
    required [12, 0] nvrtcGetPTX(program: nvrtcProgram, ptx: *mut c_char);
}
