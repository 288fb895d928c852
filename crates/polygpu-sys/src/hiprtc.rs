//! AMD's run-time compiler, from HIP 6.0 on.

use std::ffi::{c_char, c_int};

pub use types::*;

use crate::search::Wanted;

/// Where the compiler is to be found.
pub const LIBRARY: Wanted = Wanted {
    variable: Some("POLYGPU_HIPRTC_LIB"),
    stem: "libhiprtc",
    witness: "hiprtcCreateProgram",
    names: if cfg!(windows) {
        &[
            "hiprtc0702.dll",
            "hiprtc0701.dll",
            "hiprtc0700.dll",
            "hiprtc0604.dll",
            "hiprtc0602.dll",
            "hiprtc0601.dll",
        ]
    } else {
        &["libhiprtc.so.7", "libhiprtc.so.6"]
    },
    obsolete: None,
    folders: crate::hip::FOLDERS,
};

mod types {
    types! {
        aliases {}
        handles {
            hiprtcProgram;
        }
        enums {
            hiprtcResult {
                HIPRTC_SUCCESS = 0,
                HIPRTC_ERROR_OUT_OF_MEMORY = 1,
                HIPRTC_ERROR_PROGRAM_CREATION_FAILURE = 2,
                HIPRTC_ERROR_INVALID_INPUT = 3,
                HIPRTC_ERROR_INVALID_PROGRAM = 4,
                HIPRTC_ERROR_INVALID_OPTION = 5,
                HIPRTC_ERROR_COMPILATION = 6,
                HIPRTC_ERROR_BUILTIN_OPERATION_FAILURE = 7,
                HIPRTC_ERROR_INTERNAL_ERROR = 11,
            }
        }
        constants {}
        structs {}
    }
}

functions! {
    status hiprtcResult;

    required [6, 0] hiprtcCreateProgram(
        program: *mut hiprtcProgram, source: *const c_char, name: *const c_char, header_count: c_int,
        headers: *const *const c_char, header_names: *const *const c_char);
    required [6, 0] hiprtcDestroyProgram(program: *mut hiprtcProgram);
    required [6, 0] hiprtcAddNameExpression(program: hiprtcProgram, expression: *const c_char);
    required [6, 0] hiprtcGetLoweredName(program: hiprtcProgram, expression: *const c_char, symbol: *mut *const c_char);
    required [6, 0] hiprtcCompileProgram(program: hiprtcProgram, count: c_int, options: *const *const c_char);
    required [6, 0] hiprtcGetProgramLogSize(program: hiprtcProgram, bytes: *mut usize);
    required [6, 0] hiprtcGetProgramLog(program: hiprtcProgram, log: *mut c_char);
    required [6, 0] hiprtcGetCodeSize(program: hiprtcProgram, bytes: *mut usize);
    required [6, 0] hiprtcGetCode(program: hiprtcProgram, code: *mut c_char);
}
