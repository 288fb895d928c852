//! AMD's ranges and marks for profilers. Versions here are those of the ROCm release that ships it.

use std::ffi::{c_char, c_int};

pub use types::*;

use crate::search::Wanted;

/// Where it is to be found. `rocprofv3` listens to the first name, and older tools to the second.
pub const LIBRARY: Wanted = Wanted {
    variable: Some("POLYGPU_ROCTX_LIB"),
    stem: "libroctx64",
    witness: "roctxMarkA",
    names: &["librocprofiler-sdk-roctx.so.1", "libroctx64.so.4"],
    obsolete: None,
    folders: crate::hip::LIBRARY_FOLDERS,
};

mod types {
    types! {
        aliases {
            roctx_range_id_t = u64;
        }
        handles {}
        enums {}
        constants {}
        structs {}
    }
}

functions! {
    status c_int;

    required [5, 7] roctxMarkA(name: *const c_char) -> ();
    required [5, 7] roctxRangePushA(name: *const c_char);
    required [5, 7] roctxRangePop();
    required [5, 7] roctxRangeStartA(name: *const c_char) -> roctx_range_id_t;
    required [5, 7] roctxRangeStop(id: roctx_range_id_t) -> ();
}
