//! Initialisation, versions, error names and device properties.

#![allow(non_upper_case_globals, reason = "HIP's own names, in patterns")]

use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use polygpu_sys::cuda::*;
use polygpu_sys::hip::*;

use super::{Args, Done, INVALID_VALUE, Row, State, Stop, forbid, require};
use crate::{Fabric, Gpu};

pub(super) const TOTAL_MEMORY: usize = 64 << 20;

pub(super) const CALLS: &[Row] = &[
    ("cuInit hipInit", |s, a| require(a.int(0) == 0, INVALID_VALUE).and_then(|()| initialise(s))),
    ("hsa_init", |s, _| s.ready().map(|()| s.hsa_references += 1)),
    ("cuDriverGetVersion", |s, a| a.put(0, s.spec.version.0 * 1000 + s.spec.version.1 * 10)),
    ("hipRuntimeGetVersion", |s, a| {
        a.put(0, s.spec.version.0 * 10_000_000 + s.spec.version.1 * 100_000 + 43_484)
    }),
    ("cuGetErrorName cuGetErrorString", |_, a| {
        a.put(1, static_text(CUresult(a.int(0)).name().ok_or(Stop::Status(INVALID_VALUE))?))
    }),
    ("hipGetErrorName hipGetErrorString", |_, a| {
        Err(Stop::Value(static_text(hipError_t(a.int(0)).name().unwrap_or("hipErrorUnknown"))))
    }),
    ("hipGetLastError", |s, _| Err(Stop::Value(std::mem::take(&mut s.thread().last_error) as u64))),
    ("cuDeviceGetCount hipGetDeviceCount", |s, a| {
        s.ready().and_then(|()| a.put(0, s.spec.gpus.len() as i32))
    }),
    ("cuDeviceGet", |s, a| s.gpu(a.int(1)).and_then(|_| a.put(0, a.int(1)))),
    ("cuDeviceGetName", |s, a| s.gpu(a.int(2)).and_then(|_| a.put_text(0, "Stand-in"))),
    ("cuDeviceGetPCIBusId hipDeviceGetPCIBusId", |s, a| {
        s.gpu(a.int(2)).and_then(|_| a.put_text(0, &format!("0000:{:02x}:00.0", bus(a.int(2)))))
    }),
    ("cuDeviceGetUuid_v2", |s, a| s.gpu(a.int(1)).and_then(|_| a.put(0, [1 + a.int(1); 4]))),
    ("cuDeviceTotalMem_v2", |s, a| s.gpu(a.int(1)).and_then(|_| a.put(0, TOTAL_MEMORY))),
    ("cuDeviceGetAttribute", cuda_attribute),
    ("hipDeviceGetAttribute", hip_attribute),
    ("hipGetDevicePropertiesR0600", hip_properties),
];

/// The variables for visible devices reorder the addresses, and change nothing else here.
fn bus(ordinal: i32) -> u64 {
    let order = std::env::var("CUDA_VISIBLE_DEVICES").or(std::env::var("HIP_VISIBLE_DEVICES"));
    let listed = order.ok().and_then(|order| order.split(',').nth(ordinal as usize)?.parse().ok());
    super::nvml::FIRST_BUS + listed.unwrap_or(ordinal as u64)
}

pub(super) fn static_text(text: &str) -> u64 {
    CString::new(text).unwrap().into_raw() as u64
}

static SHUT_DOWN: AtomicBool = AtomicBool::new(false);
static WOULD_CRASH_AT_EXIT: AtomicBool = AtomicBool::new(false);

/// When its last user shuts ROCr down, it crashes on a mapping before 7.0, and later on unfinished work.
pub(super) fn note_state_for_exit(state: &State) {
    if state.spec.is_hip() && state.hsa_references == 0 {
        let is_old = state.spec.is_hip_in(..(7, 0));
        let crashes = if is_old { state.vmm.has_mappings() } else { state.has_queued_work() };
        WOULD_CRASH_AT_EXIT.store(crashes, Relaxed);
    }
}

fn initialise(state: &mut State) -> Done {
    extern "C" fn shut_down() {
        SHUT_DOWN.store(true, Relaxed);
        if WOULD_CRASH_AT_EXIT.load(Relaxed) {
            eprintln!(
                "violation: a mapping or work is left at exit, which crashes ROCr's shutdown"
            );
            // SAFETY: it ends the process, without the remaining exit handlers.
            unsafe { libc::_exit(1) }
        }
    }
    require(!state.spec.gpus.is_empty(), 100)?;
    require(state.spec.init_status == 0, state.spec.init_status)?;
    if state.initialised_in.replace(std::process::id()).is_none() {
        // SAFETY: the handler touches only atomics, and standard error.
        unsafe { libc::atexit(shut_down) };
    }
    Ok(())
}

/// The real libraries tear themselves down in an exit handler.
pub(super) fn refuse_after_shutdown(state: &State) -> Done {
    let is_down = SHUT_DOWN.load(Relaxed);
    forbid(is_down && state.spec.is_hip(), "called after the runtime has shut down")?;
    require(!is_down, CUDA_ERROR_DEINITIALIZED.0)
}

impl State {
    /// HIP initialises itself on first use, and CUDA does not.
    pub(super) fn ready(&mut self) -> Done {
        if self.spec.is_hip() {
            return initialise(self);
        }
        require(self.initialised_in.is_some(), CUDA_ERROR_NOT_INITIALIZED.0)
    }

    pub(super) fn gpu(&mut self, ordinal: i32) -> Done<Gpu> {
        self.ready()?;
        self.spec.gpus.get(ordinal as usize).copied().ok_or(Stop::Status(101))
    }

    pub(super) fn max_grid(&self) -> [u32; 3] {
        let across = self.spec.by_vendor(65535, 65536);
        [i32::MAX as u32, across, across]
    }

    pub(super) fn max_shared(&self) -> u32 {
        self.spec.by_vendor(163 << 10, 64 << 10)
    }
}

pub(super) const MULTIPROCESSORS: u32 = 8;

fn cuda_attribute(state: &mut State, args: &Args) -> Done {
    let gpu = state.gpu(args.int(2))?;
    let capability = gpu.capability();
    let value = match CUdevice_attribute(args.int(1)) {
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        | CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X
        | CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => 1024,
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => 64,
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => state.max_grid()[0],
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => state.max_grid()[1],
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => state.max_grid()[2],
        CU_DEVICE_ATTRIBUTE_WARP_SIZE => gpu.lanes,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => MULTIPROCESSORS,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => 2048,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => capability / 10,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => capability % 10,
        _ if state.spec.lacks.contains(&args.int(1)) => 0,
        CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED if state.spec.version >= (12, 3) => {
            (state.spec.fabric != Fabric::Absent).into()
        }
        CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
            if state.spec.version >= (12, 9) =>
        {
            1
        }
        // -1, for a machine without NUMA.
        CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID if state.spec.version >= (12, 2) => u32::MAX,
        CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH | CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED => {
            (capability >= 90).into()
        }
        CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        | CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS
        | CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        | CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
        | CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED => 1,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => state.max_shared() + 1024,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => state.max_shared(),
        CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES => 0,
        other => return forbid(true, &format!("{other:?} is not modelled")),
    };
    args.put(0, value)
}

fn hip_attribute(state: &mut State, args: &Args) -> Done {
    let gpu = state.gpu(args.int(2))?;
    let value = match hipDeviceAttribute_t(args.int(1)) {
        hipDeviceAttributeMaxThreadsPerBlock
        | hipDeviceAttributeMaxBlockDimX
        | hipDeviceAttributeMaxBlockDimY
        | hipDeviceAttributeMaxBlockDimZ => 1024,
        hipDeviceAttributeMaxGridDimX => state.max_grid()[0],
        hipDeviceAttributeMaxGridDimY => state.max_grid()[1],
        hipDeviceAttributeMaxGridDimZ => state.max_grid()[2],
        hipDeviceAttributeMaxThreadsPerMultiProcessor => 2048,
        hipDeviceAttributeMultiprocessorCount => MULTIPROCESSORS,
        _ if state.spec.lacks.contains(&args.int(1)) => 0,
        hipDeviceAttributeManagedMemory
        | hipDeviceAttributeCooperativeLaunch
        | hipDeviceAttributeVirtualMemoryManagementSupported
        | hipDeviceAttributeCanUseStreamWaitValue => 1,
        hipDeviceAttributeWarpSize => gpu.lanes,
        hipDeviceAttributeSharedMemPerMultiprocessor if state.spec.version < (7, 0) => {
            state.max_shared() * MULTIPROCESSORS
        }
        hipDeviceAttributeSharedMemPerMultiprocessor
        | hipDeviceAttributeMaxSharedMemoryPerBlock
        | hipDeviceAttributeMaxSharedMemoryPerMultiprocessor => state.max_shared(),
        other => return forbid(true, &format!("{other:?} is not modelled")),
    };
    args.put(0, value)
}

fn hip_properties(state: &mut State, args: &Args) -> Done {
    fn field<const N: usize>(text: &str) -> [c_char; N] {
        std::array::from_fn(|at| text.as_bytes().get(at).map_or(0, |&byte| byte as c_char))
    }
    let gpu = state.gpu(args.int(1))?;
    let properties = hipDeviceProp_tR0600 {
        name: field("Stand-in"),
        uuid: hipUUID { bytes: field("XX") },
        totalGlobalMem: TOTAL_MEMORY,
        warpSize: gpu.lanes as i32,
        gcnArchName: field(gpu.architecture),
        ..Default::default()
    };
    args.put(0, properties)
}
