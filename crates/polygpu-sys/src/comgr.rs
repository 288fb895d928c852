//! AMD's code object manager, the compiler inside hipRTC. Only it can list the targets they know.
//!
//! Versions here are those of the HIP release that ships it.

use std::ffi::c_char;

pub use types::*;

use crate::search::Wanted;

/// Where it is to be found.
pub const LIBRARY: Wanted = Wanted {
    variable: None,
    stem: "libamd_comgr",
    witness: "amd_comgr_get_isa_count",
    names: if cfg!(windows) {
        &["amd_comgr07*.dll", "amd_comgr_3.dll", "amd_comgr_2.dll", "amd_comgr.dll"]
    } else {
        &["libamd_comgr.so.3", "libamd_comgr.so.2"]
    },
    obsolete: None,
    folders: &[],
};

mod types {
    types! {
        aliases {}
        handles {}
        enums {
            amd_comgr_status_t {
                AMD_COMGR_STATUS_SUCCESS = 0,
            }
        }
        constants {}
        structs {}
    }
}

functions! {
    status amd_comgr_status_t;

    required [6, 0] amd_comgr_get_isa_count(count: *mut usize);
    required [6, 0] amd_comgr_get_isa_name(index: usize, name: *mut *const c_char);
}
