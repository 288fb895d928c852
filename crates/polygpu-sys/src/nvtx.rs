//! NVIDIA's ranges and marks for profilers, version 3.
//!
//! NVTX is no library. A tool names a library of its own in [`VARIABLE`], and the program calls that
//! one's initialiser. The tool then asks for the program's tables of empty *slots*, and puts its
//! functions in them. [`attach`] is the program's side of this.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Acquire};

pub use types::*;

use crate::search::Library;

/// Names the tool's library.
pub const VARIABLE: &str = "NVTX_INJECTION64_PATH";

mod types {
    use std::ffi::{c_int, c_uint, c_void};

    /// For each function of a module, by its number, the address of its slot.
    pub type NvtxFunctionTable = *const *mut *mut c_void;
    /// Stores a module's table and its length, and returns 0 if there is no such module.
    pub type GetModuleFunctionTable_fn = Option<
        unsafe extern "C" fn(NvtxCallbackModule, *mut NvtxFunctionTable, *mut c_uint) -> c_int,
    >;
    /// Takes the version of NVTX that the tool was built with.
    pub type SetInjectionNvtxVersion_fn = Option<unsafe extern "C" fn(u32)>;

    types! {
        aliases {
            nvtxRangeId_t = u64;
        }
        handles {}
        enums {
            NvtxCallbackModule {
                NVTX_CB_MODULE_CORE = 1,
                NVTX_CB_MODULE_CUDA = 2,
                NVTX_CB_MODULE_OPENCL = 3,
                NVTX_CB_MODULE_CUDART = 4,
                NVTX_CB_MODULE_CORE2 = 5,
                NVTX_CB_MODULE_SYNC = 6,
            }
        }
        constants {
            NVTX_VERSION: u32 = 3;
            NVTX_ETID_CALLBACKS: u32 = 1;
            NVTX_ETID_VERSIONINFO: u32 = 3;
            NVTX_CBID_CORE_MarkA: usize = 2;
            NVTX_CBID_CORE_RangeStartA: usize = 5;
            NVTX_CBID_CORE_RangeEnd: usize = 7;
            NVTX_CBID_CORE_RangePushA: usize = 9;
            NVTX_CBID_CORE_RangePop: usize = 11;
            NVTX_CBID_CORE_SIZE: usize = 16;
            NVTX_CBID_CUDA_SIZE: usize = 9;
            NVTX_CBID_OPENCL_SIZE: usize = 15;
            NVTX_CBID_CUDART_SIZE: usize = 7;
            NVTX_CBID_CORE2_SIZE: usize = 16;
            NVTX_CBID_SYNC_SIZE: usize = 7;
        }
        structs {
            NvtxExportTableCallbacks {
                struct_size: usize,
                GetModuleFunctionTable: GetModuleFunctionTable_fn,
            }
            NvtxExportTableVersionInfo {
                struct_size: usize,
                version: u32,
                reserved0: u32,
                SetInjectionNvtxVersion: SetInjectionNvtxVersion_fn,
            }
        }
    }
}

functions! {
    status c_int;

    optional [3, 0] nvtxMarkA(name: *const c_char) -> ();
    optional [3, 0] nvtxRangePushA(name: *const c_char);
    optional [3, 0] nvtxRangePop();
    optional [3, 0] nvtxRangeStartA(name: *const c_char) -> nvtxRangeId_t;
    optional [3, 0] nvtxRangeEnd(id: nvtxRangeId_t) -> ();
}

/// Tools expect every module, also those whose functions we never call.
const MODULES: [(NvtxCallbackModule, usize); 6] = [
    (NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_SIZE),
    (NVTX_CB_MODULE_CUDA, NVTX_CBID_CUDA_SIZE),
    (NVTX_CB_MODULE_OPENCL, NVTX_CBID_OPENCL_SIZE),
    (NVTX_CB_MODULE_CUDART, NVTX_CBID_CUDART_SIZE),
    (NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_SIZE),
    (NVTX_CB_MODULE_SYNC, NVTX_CBID_SYNC_SIZE),
];
/// No module has more.
const MAX_SLOTS: usize = NVTX_CBID_CORE_SIZE;

/// The tool may keep their addresses for good.
static SLOTS: [[AtomicPtr<c_void>; MAX_SLOTS]; MODULES.len()] =
    [const { [const { AtomicPtr::new(null_mut()) }; MAX_SLOTS] }; MODULES.len()];

unsafe extern "C" fn module_table(
    module: NvtxCallbackModule,
    table: *mut NvtxFunctionTable,
    len: *mut c_uint,
) -> c_int {
    let Some(index) = MODULES.iter().position(|it| it.0 == module) else { return 0 };
    let size = MODULES[index].1;
    // No function has the number 0, and a null ends the table.
    let slots = SLOTS[index][1..size].iter().map(AtomicPtr::as_ptr);
    let entries: Vec<_> = [null_mut()].into_iter().chain(slots).chain([null_mut()]).collect();
    // SAFETY: each of the tool's pointers is an output, or null.
    unsafe {
        table.as_mut().into_iter().for_each(|table| *table = entries.clone().leak().as_ptr());
        len.as_mut().into_iter().for_each(|len| *len = size as c_uint);
    }
    1
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore_version(_: u32) {}
    static CALLBACKS: NvtxExportTableCallbacks = NvtxExportTableCallbacks {
        struct_size: size_of::<NvtxExportTableCallbacks>(),
        GetModuleFunctionTable: Some(module_table),
    };
    static VERSION: NvtxExportTableVersionInfo = NvtxExportTableVersionInfo {
        struct_size: size_of::<NvtxExportTableVersionInfo>(),
        version: NVTX_VERSION,
        reserved0: 0,
        SetInjectionNvtxVersion: Some(ignore_version),
    };
    match id {
        NVTX_ETID_CALLBACKS => (&raw const CALLBACKS).cast(),
        NVTX_ETID_VERSIONINFO => (&raw const VERSION).cast(),
        _ => std::ptr::null(),
    }
}

/// Has a tool fill the slots, and gives its functions. `None` if it is no tool, or declines.
///
/// # Safety
/// It runs the library's code. Call it once, and keep the library open for good.
pub unsafe fn attach(tool: &Library) -> Option<Functions> {
    type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;

    /// # Safety
    /// `F` is the type of that function of the core module.
    unsafe fn slot<F>(number: usize) -> Option<F> {
        let function = SLOTS[0][number].load(Acquire);
        // SAFETY: as the caller promises.
        (!function.is_null()).then(|| unsafe { std::mem::transmute_copy(&function) })
    }

    // SAFETY: NVTX defines the initialiser's type, and that of each slot.
    unsafe {
        let initialize = tool.function::<Initialize>("InitializeInjectionNvtx2")?;
        (initialize(export_table) != 0).then(|| Functions {
            nvtxMarkA: slot(NVTX_CBID_CORE_MarkA),
            nvtxRangePushA: slot(NVTX_CBID_CORE_RangePushA),
            nvtxRangePop: slot(NVTX_CBID_CORE_RangePop),
            nvtxRangeStartA: slot(NVTX_CBID_CORE_RangeStartA),
            nvtxRangeEnd: slot(NVTX_CBID_CORE_RangeEnd),
        })
    }
}
