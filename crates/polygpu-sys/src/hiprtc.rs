//! AMD's run-time compiler, from HIP 6.0 on.

use std::ffi::{c_char, c_int, c_uint, c_void};

pub use types::*;

use crate::search::Wanted;

/// Where the compiler is to be found.
pub const LIBRARY: Wanted = Wanted {
    variable: Some("POLYGPU_HIPRTC_LIB"),
    stem: "libhiprtc",
    witness: "hiprtcCreateProgram",
    names: if cfg!(windows) {
        &[
            "hiprtc07*.dll",
            "hiprtc0716.dll",
            "hiprtc0715.dll",
            "hiprtc0714.dll",
            "hiprtc0713.dll",
            "hiprtc0712.dll",
            "hiprtc0711.dll",
            "hiprtc0710.dll",
            "hiprtc0702.dll",
            "hiprtc0701.dll",
            "hiprtc0700.dll",
            "hiprtc0604.dll",
            "hiprtc0603.dll",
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
            hiprtcLinkState;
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
                HIPRTC_ERROR_LINKING = 100,
            }
            hiprtcJIT_option {
                HIPRTC_JIT_MAX_REGISTERS = 0,
            }
            hiprtcJITInputType {
                HIPRTC_JIT_INPUT_LLVM_BITCODE = 100,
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
    optional [6, 0] hiprtcGetBitcodeSize(program: hiprtcProgram, bytes: *mut usize);
    optional [6, 0] hiprtcGetBitcode(program: hiprtcProgram, bitcode: *mut c_char);
    optional [6, 0] hiprtcLinkCreate(
        count: c_uint, options: *mut hiprtcJIT_option, values: *mut *mut c_void, state: *mut hiprtcLinkState);
    optional [6, 0] hiprtcLinkAddData(
        state: hiprtcLinkState, kind: hiprtcJITInputType, data: *mut c_void, bytes: usize, name: *const c_char,
        count: c_uint, options: *mut hiprtcJIT_option, values: *mut *mut c_void);
    optional [6, 0] hiprtcLinkComplete(state: hiprtcLinkState, image: *mut *mut c_void, bytes: *mut usize);
    optional [6, 0] hiprtcLinkDestroy(state: hiprtcLinkState);
}
