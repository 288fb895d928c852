//! The HIP runtime on AMD, from 6.0 on.

mod types;

use std::ffi::{c_char, c_float, c_int, c_uchar, c_uint, c_ulonglong, c_ushort, c_void};

pub use types::*;

use crate::search::Wanted;

/// Where ROCm is installed, with the folder of AMD's wheels that has the library.
macro_rules! folders {
    ($wheel:literal) => {
        &[
            "$ROCM_PATH/lib",
            // From 7.14, a minimal installation has nothing but such a folder.
            "$ROCM_PATH/core-*/lib",
            if cfg!(windows) { "$HIP_PATH/bin" } else { "$HIP_PATH/lib" },
            "$CONDA_PREFIX/lib",
            if cfg!(windows) {
                concat!("$VIRTUAL_ENV/Lib/site-packages/", $wheel, "/bin")
            } else {
                concat!("$VIRTUAL_ENV/lib/python*/site-packages/", $wheel, "/lib")
            },
            "$VIRTUAL_ENV/lib/python*/site-packages/torch/lib",
            if cfg!(windows) {
                concat!("$CONDA_PREFIX/Lib/site-packages/", $wheel, "/bin")
            } else {
                concat!("$CONDA_PREFIX/lib/python*/site-packages/", $wheel, "/lib")
            },
            "$CONDA_PREFIX/lib/python*/site-packages/torch/lib",
            "/opt/rocm/lib",
            "/opt/rocm/core-*/lib",
            "/opt/rocm-*/lib",
        ]
    };
}

/// Where the runtime and hipRTC are installed.
pub(crate) const FOLDERS: &[&str] = folders!("_rocm_sdk_core");
/// Where rocBLAS and RCCL are installed. AMD's wheels keep them apart from the runtime.
pub(crate) const LIBRARY_FOLDERS: &[&str] = folders!("_rocm_sdk_libraries*");

/// Where the runtime is to be found.
pub const LIBRARY: Wanted = Wanted {
    variable: Some("POLYGPU_HIP_LIB"),
    stem: "libamdhip64",
    witness: "hipInit",
    names: if cfg!(windows) {
        &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"]
    } else {
        &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"]
    },
    obsolete: Some(if cfg!(windows) { "amdhip64.dll" } else { "libamdhip64.so.5" }),
    folders: FOLDERS,
};

functions! {
    status hipError_t;

    required [6, 0] hipInit(flags: c_uint);
    optional [6, 0] hipDriverGetVersion(version: *mut c_int);
    required [6, 0] hipRuntimeGetVersion(version: *mut c_int);
    required [6, 0] hipGetErrorName(error: hipError_t) -> *const c_char;
    required [6, 0] hipGetErrorString(error: hipError_t) -> *const c_char;
    required [6, 0] hipGetLastError();

    optional [6, 0] hipDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
    optional [6, 0] hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint);
    optional [6, 0] hipDeviceGet(device: *mut hipDevice_t, ordinal: c_int);
    required [6, 0] hipDeviceGetAttribute(value: *mut c_int, attribute: hipDeviceAttribute_t, device: c_int);
    optional [6, 0] hipDeviceGetLimit(value: *mut usize, limit: hipLimit_t);
    optional [6, 0] hipDeviceSetLimit(limit: hipLimit_t, value: usize);
    optional [6, 0] hipDeviceGetName(name: *mut c_char, len: c_int, device: hipDevice_t);
    optional [6, 0] hipDeviceGetPCIBusId(id: *mut c_char, len: c_int, device: c_int);
    optional [6, 0] hipDeviceGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
    optional [6, 0] hipDeviceSynchronize();
    optional [6, 0] hipDevicePrimaryCtxGetState(device: hipDevice_t, flags: *mut c_uint, active: *mut c_int);
    optional [6, 0] hipDevicePrimaryCtxRetain(context: *mut hipCtx_t, device: hipDevice_t);
    required [6, 0] hipGetDevice(device: *mut c_int);
    required [6, 0] hipGetDeviceCount(count: *mut c_int);
    required [6, 0] hipGetDeviceProperties = hipGetDevicePropertiesR0600(
        properties: *mut hipDeviceProp_tR0600, device: c_int);
    required [6, 0] hipSetDevice(device: c_int);

    optional [6, 0] hipCtxCreate(context: *mut hipCtx_t, flags: c_uint, device: hipDevice_t);
    optional [6, 0] hipCtxDestroy(context: hipCtx_t);
    optional [6, 0] hipCtxEnablePeerAccess(peer: hipCtx_t, flags: c_uint);
    optional [6, 0] hipCtxGetCurrent(context: *mut hipCtx_t);
    optional [6, 0] hipCtxGetDevice(device: *mut hipDevice_t);
    optional [6, 0] hipCtxPopCurrent(context: *mut hipCtx_t);
    optional [6, 0] hipCtxPushCurrent(context: hipCtx_t);
    optional [6, 0] hipCtxSetCurrent(context: hipCtx_t);

    optional [6, 0] hipStreamCreate(stream: *mut hipStream_t);
    required [6, 0] hipStreamCreateWithPriority(stream: *mut hipStream_t, flags: c_uint, priority: c_int);
    required [6, 0] hipStreamDestroy(stream: hipStream_t);
    optional [6, 0] hipStreamGetDevice(stream: hipStream_t, device: *mut hipDevice_t);
    required [6, 0] hipStreamQuery(stream: hipStream_t);
    required [6, 0] hipStreamSynchronize(stream: hipStream_t);
    required [6, 0] hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint);
    optional [6, 0] hipStreamWaitValue32(
        stream: hipStream_t, word: *mut c_void, value: u32, flags: c_uint, mask: u32);
    optional [6, 0] hipStreamWaitValue64(
        stream: hipStream_t, word: *mut c_void, value: u64, flags: c_uint, mask: u64);
    optional [6, 0] hipStreamWriteValue32(stream: hipStream_t, word: *mut c_void, value: u32, flags: c_uint);
    optional [6, 0] hipStreamWriteValue64(stream: hipStream_t, word: *mut c_void, value: u64, flags: c_uint);

    optional [6, 0] hipEventCreate(event: *mut hipEvent_t);
    required [6, 0] hipEventCreateWithFlags(event: *mut hipEvent_t, flags: c_uint);
    required [6, 0] hipEventDestroy(event: hipEvent_t);
    optional [6, 0] hipEventElapsedTime(milliseconds: *mut c_float, start: hipEvent_t, end: hipEvent_t);
    required [6, 0] hipEventQuery(event: hipEvent_t);
    required [6, 0] hipEventRecord(event: hipEvent_t, stream: hipStream_t);
    required [6, 0] hipEventSynchronize(event: hipEvent_t);

    required [6, 0] hipFree(address: *mut c_void);
    required [6, 0] hipMalloc(address: *mut *mut c_void, bytes: usize);
    optional [6, 0] hipMemGetInfo(free: *mut usize, total: *mut usize);
    optional [6, 0] hipPointerGetAttribute(value: *mut c_void, attribute: hipPointer_attribute, address: hipDeviceptr_t);
    required [6, 0] hipPointerGetAttributes(attributes: *mut hipPointerAttribute_t, address: *const c_void);

    optional [6, 0] hipHostFree(host: *mut c_void);
    optional [6, 0] hipHostGetDevicePointer(address: *mut *mut c_void, host: *mut c_void, flags: c_uint);
    optional [6, 0] hipHostMalloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
    optional [6, 0] hipHostRegister(host: *mut c_void, bytes: usize, flags: c_uint);
    optional [6, 0] hipHostUnregister(host: *mut c_void);
    optional [6, 0] hipMallocManaged(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    optional [6, 0] hipMemGetAddressRange(base: *mut hipDeviceptr_t, bytes: *mut usize, address: hipDeviceptr_t);

    optional [6, 0] hipMemcpy2DAsync(
        target: *mut c_void, target_pitch: usize, source: *const c_void, source_pitch: usize, width: usize,
        height: usize, kind: hipMemcpyKind, stream: hipStream_t);
    optional [6, 0] hipMemcpyPeerAsync(
        target: *mut c_void, target_device: c_int, source: *const c_void, source_device: c_int, bytes: usize,
        stream: hipStream_t);
    required [6, 0] hipMemcpyDtoDAsync(target: hipDeviceptr_t, source: hipDeviceptr_t, bytes: usize, stream: hipStream_t);
    optional [6, 0] hipMemcpyDtoH(target: *mut c_void, source: hipDeviceptr_t, bytes: usize);
    required [6, 0] hipMemcpyDtoHAsync(target: *mut c_void, source: hipDeviceptr_t, bytes: usize, stream: hipStream_t);
    optional [6, 0] hipMemcpyHtoD(target: hipDeviceptr_t, source: *const c_void, bytes: usize);
    required [6, 0] hipMemcpyHtoDAsync(target: hipDeviceptr_t, source: *const c_void, bytes: usize, stream: hipStream_t);
    required [6, 0] hipMemsetD8Async(target: hipDeviceptr_t, value: c_uchar, count: usize, stream: hipStream_t);
    required [6, 0] hipMemsetD16Async(target: hipDeviceptr_t, value: c_ushort, count: usize, stream: hipStream_t);
    required [6, 0] hipMemsetD32Async(target: hipDeviceptr_t, value: c_int, count: usize, stream: hipStream_t);

    optional [6, 0] hipMemAddressFree(address: *mut c_void, bytes: usize);
    optional [6, 0] hipMemAddressReserve(
        address: *mut *mut c_void, bytes: usize, alignment: usize, hint: *mut c_void, flags: c_ulonglong);
    optional [6, 0] hipMemCreate(
        handle: *mut hipMemGenericAllocationHandle_t, bytes: usize, properties: *const hipMemAllocationProp,
        flags: c_ulonglong);
    optional [6, 0] hipMemExportToShareableHandle(
        exported: *mut c_void, handle: hipMemGenericAllocationHandle_t, kind: hipMemAllocationHandleType,
        flags: c_ulonglong);
    optional [6, 0] hipMemImportFromShareableHandle(
        handle: *mut hipMemGenericAllocationHandle_t, exported: *mut c_void, kind: hipMemAllocationHandleType);
    optional [6, 0] hipMemGetAllocationGranularity(
        granularity: *mut usize, properties: *const hipMemAllocationProp, option: hipMemAllocationGranularity_flags);
    optional [6, 0] hipMemMap(
        address: *mut c_void, bytes: usize, offset: usize, handle: hipMemGenericAllocationHandle_t, flags: c_ulonglong);
    optional [6, 0] hipMemRelease(handle: hipMemGenericAllocationHandle_t);
    optional [6, 0] hipMemSetAccess(address: *mut c_void, bytes: usize, access: *const hipMemAccessDesc, count: usize);
    optional [6, 0] hipMemUnmap(address: *mut c_void, bytes: usize);

    optional [6, 0] hipIpcCloseMemHandle(address: *mut c_void);
    optional [6, 0] hipIpcGetMemHandle(handle: *mut hipIpcMemHandle_t, address: *mut c_void);
    optional [6, 0] hipIpcOpenMemHandle(address: *mut *mut c_void, handle: hipIpcMemHandle_t, flags: c_uint);

    required [6, 0] hipModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, name: *const c_char);
    optional [6, 0] hipModuleGetGlobal(
        address: *mut hipDeviceptr_t, bytes: *mut usize, module: hipModule_t, name: *const c_char);
    optional [6, 0] hipModuleLoad(module: *mut hipModule_t, path: *const c_char);
    required [6, 0] hipModuleLoadData(module: *mut hipModule_t, image: *const c_void);
    optional [6, 0] hipModuleLoadDataEx(
        module: *mut hipModule_t, image: *const c_void, count: c_uint, options: *mut hipJitOption,
        values: *mut *mut c_void);
    required [6, 0] hipModuleUnload(module: hipModule_t);

    required [6, 0] hipFuncGetAttribute(value: *mut c_int, attribute: hipFunction_attribute, function: hipFunction_t);
    optional [6, 0] hipFuncGetAttributes(attributes: *mut hipFuncAttributes, function: *const c_void);
    optional [6, 0] hipFuncSetCacheConfig(function: *const c_void, config: hipFuncCache_t);
    optional [6, 0] hipOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: *const c_void, threads: c_int, shared_bytes: usize);
    optional [6, 0] hipLaunchKernel(
        function: *const c_void, grid: dim3, block: dim3, arguments: *mut *mut c_void, shared_bytes: usize,
        stream: hipStream_t);
    required [6, 0] hipModuleLaunchKernel(
        function: hipFunction_t, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: hipStream_t, arguments: *mut *mut c_void,
        extra: *mut *mut c_void);
    optional [6, 0] hipModuleLaunchCooperativeKernel(
        function: hipFunction_t, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: hipStream_t, arguments: *mut *mut c_void);
    optional [6, 0] hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: hipFunction_t, threads: c_int, shared_bytes: usize);

    optional [6, 0] hipThreadExchangeStreamCaptureMode(mode: *mut hipStreamCaptureMode);
    optional [6, 0] hipStreamIsCapturing(stream: hipStream_t, status: *mut hipStreamCaptureStatus);
    optional [6, 0] hipStreamBeginCapture(stream: hipStream_t, mode: hipStreamCaptureMode);
    optional [6, 0] hipStreamEndCapture(stream: hipStream_t, graph: *mut hipGraph_t);
    optional [6, 0] hipStreamGetCaptureInfo_v2(
        stream: hipStream_t, status: *mut hipStreamCaptureStatus, id: *mut c_ulonglong, graph: *mut hipGraph_t,
        nodes: *mut *const hipGraphNode_t, count: *mut usize);
    optional [6, 0] hipStreamUpdateCaptureDependencies(
        stream: hipStream_t, nodes: *mut hipGraphNode_t, count: usize, flags: c_uint);
    optional [6, 0] hipGraphDestroy(graph: hipGraph_t);
    optional [6, 0] hipGraphExecDestroy(executable: hipGraphExec_t);
    optional [6, 0] hipGraphGetNodes(graph: hipGraph_t, nodes: *mut hipGraphNode_t, count: *mut usize);
    optional [6, 0] hipGraphInstantiateWithFlags(executable: *mut hipGraphExec_t, graph: hipGraph_t, flags: c_ulonglong);
    optional [6, 0] hipGraphLaunch(executable: hipGraphExec_t, stream: hipStream_t);
    optional [6, 0] hipGraphNodeGetDependencies(node: hipGraphNode_t, nodes: *mut hipGraphNode_t, count: *mut usize);
    optional [6, 0] hipGraphExecKernelNodeSetParams(
        executable: hipGraphExec_t, node: hipGraphNode_t, parameters: *const hipKernelNodeParams);
    optional [6, 0] hipGraphKernelNodeGetParams(node: hipGraphNode_t, parameters: *mut hipKernelNodeParams);
    optional [6, 0] hipGraphNodeGetType(node: hipGraphNode_t, kind: *mut hipGraphNodeType);
}
