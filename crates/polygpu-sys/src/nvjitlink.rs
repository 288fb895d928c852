//! NVIDIA's linker for device code, which can be newer than the driver's own.

use std::ffi::{c_char, c_void};

pub use types::*;

use crate::search::Wanted;

/// Where the linker is to be found. Its packages put it beside NVRTC, or in a folder of its own.
pub const LIBRARY: Wanted = Wanted {
    variable: Some("POLYGPU_NVJITLINK_LIB"),
    stem: "libnvJitLink",
    witness: "nvJitLinkCreate",
    names: if cfg!(windows) {
        &["nvJitLink_130_0.dll", "nvJitLink_120_0.dll"]
    } else {
        &["libnvJitLink.so.13", "libnvJitLink.so.12"]
    },
    obsolete: None,
    folders: &[
        "$VIRTUAL_ENV/lib/python*/site-packages/nvidia/nvjitlink/lib",
        "$CONDA_PREFIX/lib/python*/site-packages/nvidia/nvjitlink/lib",
    ],
};

mod types {
    types! {
        aliases {}
        handles {
            nvJitLinkHandle;
        }
        enums {
            nvJitLinkResult {
                NVJITLINK_SUCCESS = 0,
                NVJITLINK_ERROR_UNRECOGNIZED_OPTION = 1,
                NVJITLINK_ERROR_MISSING_ARCH = 2,
                NVJITLINK_ERROR_INVALID_INPUT = 3,
                NVJITLINK_ERROR_PTX_COMPILE = 4,
                NVJITLINK_ERROR_NVVM_COMPILE = 5,
                NVJITLINK_ERROR_INTERNAL = 6,
            }
            nvJitLinkInputType {
                NVJITLINK_INPUT_CUBIN = 1,
                NVJITLINK_INPUT_PTX = 2,
                NVJITLINK_INPUT_FATBIN = 4,
                NVJITLINK_INPUT_OBJECT = 5,
                NVJITLINK_INPUT_LIBRARY = 6,
            }
        }
        constants {}
        structs {}
    }
}

functions! {
    status nvJitLinkResult;

    required [12, 3] nvJitLinkCreate(linker: *mut nvJitLinkHandle, count: u32, options: *mut *const c_char);
    required [12, 3] nvJitLinkDestroy(linker: *mut nvJitLinkHandle);
    required [12, 3] nvJitLinkAddData(
        linker: nvJitLinkHandle, kind: nvJitLinkInputType, data: *const c_void, bytes: usize,
        name: *const c_char);
    required [12, 3] nvJitLinkComplete(linker: nvJitLinkHandle);
    required [12, 3] nvJitLinkGetLinkedCubinSize(linker: nvJitLinkHandle, bytes: *mut usize);
    required [12, 3] nvJitLinkGetLinkedCubin(linker: nvJitLinkHandle, cubin: *mut c_void);
    required [12, 3] nvJitLinkGetErrorLogSize(linker: nvJitLinkHandle, bytes: *mut usize);
    required [12, 3] nvJitLinkGetErrorLog(linker: nvJitLinkHandle, log: *mut c_char);
}
