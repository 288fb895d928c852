//! The CUDA driver API, from 12.0 on.

mod types;

use std::ffi::{c_char, c_float, c_int, c_uchar, c_uint, c_ulonglong, c_ushort, c_void};

pub use types::*;

use crate::search::Wanted;

/// Where a library of the toolkit is installed, with the folder of its wheel for CUDA 12.
macro_rules! toolkit_folders {
    ($wheel:literal) => {
        &[
            "$CUDA_HOME/lib64",
            if cfg!(windows) { "$CUDA_PATH/bin" } else { "$CUDA_PATH/lib64" },
            if cfg!(windows) { "$CUDA_PATH/bin/x64" } else { "$CUDA_HOME/lib" },
            "$CONDA_PREFIX/lib",
            "$VIRTUAL_ENV/lib/python*/site-packages/nvidia/cu13/lib",
            concat!("$VIRTUAL_ENV/lib/python*/site-packages/nvidia/", $wheel, "/lib"),
            "$CONDA_PREFIX/lib/python*/site-packages/nvidia/cu13/lib",
            concat!("$CONDA_PREFIX/lib/python*/site-packages/nvidia/", $wheel, "/lib"),
            "/usr/local/cuda/lib64",
            "/usr/local/cuda-*/lib64",
            "/opt/cuda/lib64",
        ]
    };
}

pub(crate) use toolkit_folders;

/// Where the driver is to be found.
pub const LIBRARY: Wanted = Wanted {
    variable: Some("POLYGPU_CUDA_LIB"),
    stem: "libcuda",
    witness: "cuInit",
    names: if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1"] },
    obsolete: None,
    folders: &[
        "$CUDA_HOME/lib64",
        "$CUDA_PATH/lib64",
        "$CONDA_PREFIX/lib",
        "/usr/lib/wsl/lib",
        "/usr/local/nvidia/lib64",
        "/run/opengl-driver/lib",
        if cfg!(target_arch = "aarch64") {
            "/usr/lib/aarch64-linux-gnu"
        } else {
            "/usr/lib/x86_64-linux-gnu"
        },
        "/usr/lib64",
        "/usr/lib",
    ],
};

functions! {
    status CUresult;

    required [12, 0] cuInit(flags: c_uint);
    required [12, 0] cuDriverGetVersion(version: *mut c_int);
    required [12, 0] cuGetErrorName(error: CUresult, name: *mut *const c_char);
    required [12, 0] cuGetErrorString(error: CUresult, text: *mut *const c_char);

    optional [12, 0] cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);
    required [12, 0] cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    required [12, 0] cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    required [12, 0] cuDeviceGetCount(count: *mut c_int);
    required [12, 0] cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    optional [12, 0] cuDeviceGetPCIBusId(id: *mut c_char, len: c_int, device: CUdevice);
    optional [12, 0] cuDeviceGetUuid = cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    required [12, 0] cuDeviceTotalMem = cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    optional [12, 0] cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, active: *mut c_int);
    required [12, 0] cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    required [12, 0] cuDevicePrimaryCtxRelease = cuDevicePrimaryCtxRelease_v2(device: CUdevice);

    optional [12, 0] cuCtxCreate = cuCtxCreate_v2(context: *mut CUcontext, flags: c_uint, device: CUdevice);
    optional [12, 0] cuCtxDestroy = cuCtxDestroy_v2(context: CUcontext);
    optional [12, 0] cuCtxPopCurrent = cuCtxPopCurrent_v2(context: *mut CUcontext);
    optional [12, 0] cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    required [12, 0] cuCtxGetCurrent(context: *mut CUcontext);
    optional [12, 0] cuCtxGetDevice(device: *mut CUdevice);
    optional [12, 0] cuCtxGetLimit(value: *mut usize, limit: CUlimit);
    optional [12, 0] cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
    required [12, 0] cuCtxSetCurrent(context: CUcontext);
    optional [12, 0] cuCtxSetLimit(limit: CUlimit, value: usize);
    optional [12, 0] cuCtxSynchronize();

    optional [12, 0] cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    required [12, 0] cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    required [12, 0] cuStreamDestroy = cuStreamDestroy_v2(stream: CUstream);
    optional [12, 0] cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    required [12, 0] cuStreamQuery(stream: CUstream);
    required [12, 0] cuStreamSynchronize(stream: CUstream);
    required [12, 0] cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    optional [12, 0] cuStreamBatchMemOp = cuStreamBatchMemOp_v2(
        stream: CUstream, count: c_uint, operations: *mut CUstreamBatchMemOpParams, flags: c_uint);

    required [12, 0] cuEventCreate(event: *mut CUevent, flags: c_uint);
    required [12, 0] cuEventDestroy = cuEventDestroy_v2(event: CUevent);
    optional [12, 0] cuEventElapsedTime(milliseconds: *mut c_float, start: CUevent, end: CUevent);
    optional [12, 8] cuEventElapsedTime_v2(milliseconds: *mut c_float, start: CUevent, end: CUevent);
    required [12, 0] cuEventQuery(event: CUevent);
    required [12, 0] cuEventRecord(event: CUevent, stream: CUstream);
    required [12, 0] cuEventSynchronize(event: CUevent);

    required [12, 0] cuMemAlloc = cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    required [12, 0] cuMemFree = cuMemFree_v2(address: CUdeviceptr);
    optional [12, 0] cuMemGetAddressRange = cuMemGetAddressRange_v2(
        base: *mut CUdeviceptr, bytes: *mut usize, address: CUdeviceptr);
    optional [12, 0] cuMemGetInfo = cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    optional [12, 0] cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, address: CUdeviceptr);
    required [12, 0] cuPointerGetAttributes(
        count: c_uint, attributes: *mut CUpointer_attribute, values: *mut *mut c_void, address: CUdeviceptr);

    optional [12, 0] cuMemAllocAsync(address: *mut CUdeviceptr, bytes: usize, stream: CUstream);
    optional [12, 0] cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    optional [12, 0] cuMemAllocManaged(address: *mut CUdeviceptr, bytes: usize, flags: c_uint);
    optional [12, 0] cuMemFreeHost(host: *mut c_void);
    optional [12, 0] cuMemHostAlloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
    optional [12, 0] cuMemHostGetDevicePointer = cuMemHostGetDevicePointer_v2(
        address: *mut CUdeviceptr, host: *mut c_void, flags: c_uint);
    optional [12, 0] cuMemHostRegister = cuMemHostRegister_v2(host: *mut c_void, bytes: usize, flags: c_uint);
    optional [12, 0] cuMemHostUnregister(host: *mut c_void);

    optional [12, 0] cuMemcpy2DAsync = cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
    optional [12, 0] cuMemcpyPeerAsync(
        target: CUdeviceptr, target_context: CUcontext, source: CUdeviceptr, source_context: CUcontext,
        bytes: usize, stream: CUstream);
    required [12, 0] cuMemcpyDtoDAsync = cuMemcpyDtoDAsync_v2(
        target: CUdeviceptr, source: CUdeviceptr, bytes: usize, stream: CUstream);
    optional [12, 0] cuMemcpyDtoH = cuMemcpyDtoH_v2(target: *mut c_void, source: CUdeviceptr, bytes: usize);
    required [12, 0] cuMemcpyDtoHAsync = cuMemcpyDtoHAsync_v2(
        target: *mut c_void, source: CUdeviceptr, bytes: usize, stream: CUstream);
    optional [12, 0] cuMemcpyHtoD = cuMemcpyHtoD_v2(target: CUdeviceptr, source: *const c_void, bytes: usize);
    required [12, 0] cuMemcpyHtoDAsync = cuMemcpyHtoDAsync_v2(
        target: CUdeviceptr, source: *const c_void, bytes: usize, stream: CUstream);
    required [12, 0] cuMemsetD8Async(target: CUdeviceptr, value: c_uchar, count: usize, stream: CUstream);
    required [12, 0] cuMemsetD16Async(target: CUdeviceptr, value: c_ushort, count: usize, stream: CUstream);
    required [12, 0] cuMemsetD32Async(target: CUdeviceptr, value: c_uint, count: usize, stream: CUstream);

    optional [12, 0] cuMemAddressFree(address: CUdeviceptr, bytes: usize);
    optional [12, 0] cuMemAddressReserve(
        address: *mut CUdeviceptr, bytes: usize, alignment: usize, hint: CUdeviceptr, flags: c_ulonglong);
    optional [12, 0] cuMemCreate(
        handle: *mut CUmemGenericAllocationHandle, bytes: usize, properties: *const CUmemAllocationProp,
        flags: c_ulonglong);
    optional [12, 0] cuMemExportToShareableHandle(
        exported: *mut c_void, handle: CUmemGenericAllocationHandle, kind: CUmemAllocationHandleType,
        flags: c_ulonglong);
    optional [12, 0] cuMemGetAllocationGranularity(
        granularity: *mut usize, properties: *const CUmemAllocationProp, option: CUmemAllocationGranularity_flags);
    optional [12, 0] cuMemImportFromShareableHandle(
        handle: *mut CUmemGenericAllocationHandle, exported: *mut c_void, kind: CUmemAllocationHandleType);
    optional [12, 0] cuMemMap(
        address: CUdeviceptr, bytes: usize, offset: usize, handle: CUmemGenericAllocationHandle, flags: c_ulonglong);
    optional [12, 0] cuMemRelease(handle: CUmemGenericAllocationHandle);
    optional [12, 0] cuMemRetainAllocationHandle(handle: *mut CUmemGenericAllocationHandle, address: *mut c_void);
    optional [12, 0] cuMemSetAccess(address: CUdeviceptr, bytes: usize, access: *const CUmemAccessDesc, count: usize);
    optional [12, 0] cuMemUnmap(address: CUdeviceptr, bytes: usize);

    optional [12, 0] cuIpcCloseMemHandle(address: CUdeviceptr);
    optional [12, 0] cuIpcGetEventHandle(handle: *mut CUipcEventHandle, event: CUevent);
    optional [12, 0] cuIpcGetMemHandle(handle: *mut CUipcMemHandle, address: CUdeviceptr);
    optional [12, 0] cuIpcOpenEventHandle(event: *mut CUevent, handle: CUipcEventHandle);
    optional [12, 0] cuIpcOpenMemHandle = cuIpcOpenMemHandle_v2(
        address: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint);

    required [12, 0] cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    optional [12, 0] cuModuleGetGlobal = cuModuleGetGlobal_v2(
        address: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char);
    optional [12, 0] cuModuleLoad(module: *mut CUmodule, path: *const c_char);
    optional [12, 0] cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    required [12, 0] cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option,
        values: *mut *mut c_void);
    required [12, 0] cuModuleUnload(module: CUmodule);

    optional [12, 0] cuLinkAddData = cuLinkAddData_v2(
        state: CUlinkState, kind: CUjitInputType, data: *mut c_void, bytes: usize, name: *const c_char,
        count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void);
    optional [12, 0] cuLinkAddFile = cuLinkAddFile_v2(
        state: CUlinkState, kind: CUjitInputType, path: *const c_char, count: c_uint, options: *mut CUjit_option,
        values: *mut *mut c_void);
    optional [12, 0] cuLinkComplete(state: CUlinkState, image: *mut *mut c_void, bytes: *mut usize);
    optional [12, 0] cuLinkCreate = cuLinkCreate_v2(
        count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void, state: *mut CUlinkState);
    optional [12, 0] cuLinkDestroy(state: CUlinkState);

    optional [12, 4] cuFuncLoad(function: CUfunction);
    required [12, 0] cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
    required [12, 0] cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    optional [12, 0] cuFuncSetCacheConfig(function: CUfunction, config: CUfunc_cache);
    optional [12, 0] cuLaunchCooperativeKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: CUstream, arguments: *mut *mut c_void);
    required [12, 0] cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: CUstream, arguments: *mut *mut c_void,
        extra: *mut *mut c_void);
    optional [12, 0] cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: CUfunction, arguments: *mut *mut c_void, extra: *mut *mut c_void);
    optional [12, 0] cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: CUfunction, threads: c_int, shared_bytes: usize);
    optional [12, 0] cuOccupancyMaxActiveClusters(
        clusters: *mut c_int, function: CUfunction, config: *const CUlaunchConfig);
    optional [12, 0] cuTensorMapEncodeTiled(
        map: *mut CUtensorMap, element: CUtensorMapDataType, rank: cuuint32_t, address: *mut c_void,
        sizes: *const cuuint64_t, strides: *const cuuint64_t, tile: *const cuuint32_t, steps: *const cuuint32_t,
        interleave: CUtensorMapInterleave, swizzle: CUtensorMapSwizzle, promotion: CUtensorMapL2promotion,
        fill: CUtensorMapFloatOOBfill);

    optional [12, 0] cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    optional [12, 0] cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
    optional [12, 0] cuStreamBeginCapture = cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    optional [12, 0] cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    optional [12, 0] cuStreamGetCaptureInfo = cuStreamGetCaptureInfo_v2(
        stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut cuuint64_t, graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode, count: *mut usize);
    optional [12, 3] cuStreamGetCaptureInfo_v3(
        stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut cuuint64_t, graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode, edges: *mut *const CUgraphEdgeData, count: *mut usize);
    optional [12, 0] cuStreamUpdateCaptureDependencies(
        stream: CUstream, nodes: *mut CUgraphNode, count: usize, flags: c_uint);
    optional [12, 0] cuGraphAddKernelNode = cuGraphAddKernelNode_v2(
        node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode, count: usize,
        parameters: *const CUDA_KERNEL_NODE_PARAMS_v2);
    optional [12, 0] cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    optional [12, 0] cuGraphDestroy(graph: CUgraph);
    optional [12, 0] cuGraphExecDestroy(executable: CUgraphExec);
    optional [12, 0] cuGraphExecKernelNodeSetParams = cuGraphExecKernelNodeSetParams_v2(
        executable: CUgraphExec, node: CUgraphNode, parameters: *const CUDA_KERNEL_NODE_PARAMS_v2);
    optional [12, 0] cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
    optional [12, 0] cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: c_ulonglong);
    optional [12, 0] cuGraphKernelNodeGetParams = cuGraphKernelNodeGetParams_v2(
        node: CUgraphNode, parameters: *mut CUDA_KERNEL_NODE_PARAMS_v2);
    optional [12, 0] cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    optional [12, 0] cuGraphNodeGetDependencies(node: CUgraphNode, nodes: *mut CUgraphNode, count: *mut usize);
    optional [12, 3] cuGraphNodeGetDependencies_v2(
        node: CUgraphNode, nodes: *mut CUgraphNode, edges: *mut CUgraphEdgeData, count: *mut usize);
    optional [12, 0] cuGraphNodeGetType(node: CUgraphNode, kind: *mut CUgraphNodeType);
    optional [12, 0] cuGraphUpload(executable: CUgraphExec, stream: CUstream);
}
