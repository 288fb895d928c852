//! Types and constants of `cuda.h`.

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};

types! {
    aliases {
        CUdevice = c_int;
        CUdeviceptr = c_ulonglong;
        CUmemGenericAllocationHandle = c_ulonglong;
        cuuint32_t = u32;
        cuuint64_t = u64;
    }
    handles {
        CUarray;
        CUcontext;
        CUevent;
        CUfunction;
        CUgraph;
        CUgraphExec;
        CUgraphNode;
        CUkernel;
        CUlinkState;
        CUmodule;
        CUstream;
    }
    enums {
        CUresult {
            CUDA_SUCCESS = 0,
            CUDA_ERROR_INVALID_VALUE = 1,
            CUDA_ERROR_OUT_OF_MEMORY = 2,
            CUDA_ERROR_NOT_INITIALIZED = 3,
            CUDA_ERROR_DEINITIALIZED = 4,
            CUDA_ERROR_STUB_LIBRARY = 34,
            CUDA_ERROR_DEVICE_UNAVAILABLE = 46,
            CUDA_ERROR_NO_DEVICE = 100,
            CUDA_ERROR_INVALID_DEVICE = 101,
            CUDA_ERROR_INVALID_IMAGE = 200,
            CUDA_ERROR_INVALID_CONTEXT = 201,
            CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
            CUDA_ERROR_ECC_UNCORRECTABLE = 214,
            CUDA_ERROR_UNSUPPORTED_LIMIT = 215,
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED = 217,
            CUDA_ERROR_INVALID_PTX = 218,
            CUDA_ERROR_NVLINK_UNCORRECTABLE = 220,
            CUDA_ERROR_JIT_COMPILER_NOT_FOUND = 221,
            CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
            CUDA_ERROR_CONTAINED [12, 8] = 226,
            CUDA_ERROR_INVALID_SOURCE = 300,
            CUDA_ERROR_OPERATING_SYSTEM = 304,
            CUDA_ERROR_INVALID_HANDLE = 400,
            CUDA_ERROR_NOT_FOUND = 500,
            CUDA_ERROR_NOT_READY = 600,
            CUDA_ERROR_ILLEGAL_ADDRESS = 700,
            CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701,
            CUDA_ERROR_LAUNCH_TIMEOUT = 702,
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704,
            CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
            CUDA_ERROR_ASSERT = 710,
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712,
            CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED = 713,
            CUDA_ERROR_HARDWARE_STACK_ERROR = 714,
            CUDA_ERROR_ILLEGAL_INSTRUCTION = 715,
            CUDA_ERROR_MISALIGNED_ADDRESS = 716,
            CUDA_ERROR_INVALID_ADDRESS_SPACE = 717,
            CUDA_ERROR_INVALID_PC = 718,
            CUDA_ERROR_LAUNCH_FAILED = 719,
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE = 720,
            CUDA_ERROR_TENSOR_MEMORY_LEAK [12, 8] = 721,
            CUDA_ERROR_NOT_PERMITTED = 800,
            CUDA_ERROR_NOT_SUPPORTED = 801,
            CUDA_ERROR_SYSTEM_NOT_READY = 802,
            CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,
            CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE = 804,
            CUDA_ERROR_MPS_CLIENT_TERMINATED = 810,
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901,
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
            CUDA_ERROR_EXTERNAL_DEVICE = 911,
            CUDA_ERROR_INVALID_CLUSTER_SIZE = 912,
            CUDA_ERROR_UNKNOWN = 999,
        }
        CUdevice_attribute {
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X = 2,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y = 3,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z = 4,
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X = 5,
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y = 6,
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z = 7,
            CU_DEVICE_ATTRIBUTE_WARP_SIZE = 10,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
            CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED = 78,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
            CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS = 89,
            CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM = 91,
            CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH = 95,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
            CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED = 99,
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES = 100,
            CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102,
            CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED = 103,
            CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH = 120,
            CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS = 122,
            CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED = 125,
            CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED = 127,
            CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED [12, 3] = 128,
            CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID [12, 2] = 134,
            CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED [12, 9] = 141,
        }
        CUfunction_attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
            CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3,
            CU_FUNC_ATTRIBUTE_NUM_REGS = 4,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH = 11,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT = 12,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH = 13,
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
        }
        CUfunc_cache {
            CU_FUNC_CACHE_PREFER_NONE = 0,
            CU_FUNC_CACHE_PREFER_SHARED = 1,
            CU_FUNC_CACHE_PREFER_L1 = 2,
            CU_FUNC_CACHE_PREFER_EQUAL = 3,
        }
        CUgraphNodeType {
            CU_GRAPH_NODE_TYPE_KERNEL = 0,
            CU_GRAPH_NODE_TYPE_MEMCPY = 1,
            CU_GRAPH_NODE_TYPE_MEMSET = 2,
        }
        CUjit_option {
            CU_JIT_MAX_REGISTERS = 0,
            CU_JIT_INFO_LOG_BUFFER = 3,
            CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES = 4,
            CU_JIT_ERROR_LOG_BUFFER = 5,
            CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
            CU_JIT_OPTIMIZATION_LEVEL = 7,
            CU_JIT_GENERATE_DEBUG_INFO = 11,
            CU_JIT_LOG_VERBOSE = 12,
            CU_JIT_GENERATE_LINE_INFO = 13,
        }
        CUjitInputType {
            CU_JIT_INPUT_CUBIN = 0,
            CU_JIT_INPUT_PTX = 1,
            CU_JIT_INPUT_FATBINARY = 2,
            CU_JIT_INPUT_OBJECT = 3,
            CU_JIT_INPUT_LIBRARY = 4,
        }
        CUlaunchAttributeID {
            CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
        }
        CUlimit {
            CU_LIMIT_STACK_SIZE = 0,
            CU_LIMIT_MALLOC_HEAP_SIZE = 2,
        }
        CUmemorytype {
            CU_MEMORYTYPE_HOST = 1,
            CU_MEMORYTYPE_DEVICE = 2,
            CU_MEMORYTYPE_UNIFIED = 4,
        }
        CUpointer_attribute {
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
            CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
        }
        CUmemAccess_flags {
            CU_MEM_ACCESS_FLAGS_PROT_NONE = 0,
            CU_MEM_ACCESS_FLAGS_PROT_READ = 1,
            CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
        }
        CUmemAllocationGranularity_flags {
            CU_MEM_ALLOC_GRANULARITY_MINIMUM = 0,
            CU_MEM_ALLOC_GRANULARITY_RECOMMENDED = 1,
        }
        CUmemAllocationHandleType {
            CU_MEM_HANDLE_TYPE_NONE = 0,
            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1,
            CU_MEM_HANDLE_TYPE_FABRIC [12, 3] = 8,
        }
        CUmemAllocationType {
            CU_MEM_ALLOCATION_TYPE_PINNED = 1,
        }
        CUmemLocationType {
            CU_MEM_LOCATION_TYPE_DEVICE = 1,
            CU_MEM_LOCATION_TYPE_HOST_NUMA [12, 2] = 3,
        }
        CUstreamBatchMemOpType {
            CU_STREAM_MEM_OP_WAIT_VALUE_32 = 1,
            CU_STREAM_MEM_OP_WRITE_VALUE_32 = 2,
            CU_STREAM_MEM_OP_WAIT_VALUE_64 = 4,
            CU_STREAM_MEM_OP_WRITE_VALUE_64 = 5,
        }
        CUstreamCaptureMode {
            CU_STREAM_CAPTURE_MODE_RELAXED = 2,
        }
        CUstreamCaptureStatus {
            CU_STREAM_CAPTURE_STATUS_NONE = 0,
            CU_STREAM_CAPTURE_STATUS_ACTIVE = 1,
            CU_STREAM_CAPTURE_STATUS_INVALIDATED = 2,
        }
        CUtensorMapDataType {
            CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
            CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
            CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2,
            CU_TENSOR_MAP_DATA_TYPE_INT32 = 3,
            CU_TENSOR_MAP_DATA_TYPE_UINT64 = 4,
            CU_TENSOR_MAP_DATA_TYPE_INT64 = 5,
            CU_TENSOR_MAP_DATA_TYPE_FLOAT16 = 6,
            CU_TENSOR_MAP_DATA_TYPE_FLOAT32 = 7,
            CU_TENSOR_MAP_DATA_TYPE_FLOAT64 = 8,
            CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 = 9,
        }
        CUtensorMapFloatOOBfill {
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0,
        }
        CUtensorMapInterleave {
            CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
        }
        CUtensorMapL2promotion {
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
        }
        CUtensorMapSwizzle {
            CU_TENSOR_MAP_SWIZZLE_NONE = 0,
            CU_TENSOR_MAP_SWIZZLE_32B = 1,
            CU_TENSOR_MAP_SWIZZLE_64B = 2,
            CU_TENSOR_MAP_SWIZZLE_128B = 3,
        }
    }
    constants {
        CU_STREAM_SET_CAPTURE_DEPENDENCIES: c_uint = 1;
        CU_EVENT_DEFAULT: c_uint = 0;
        CU_EVENT_DISABLE_TIMING: c_uint = 2;
        CU_EVENT_INTERPROCESS: c_uint = 4;
        CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
        CU_MEM_ATTACH_GLOBAL: c_uint = 1;
        CU_MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
        CU_MEMHOSTALLOC_PORTABLE: c_uint = 1;
        CU_MEMHOSTREGISTER_DEVICEMAP: c_uint = 2;
        CU_MEMHOSTREGISTER_PORTABLE: c_uint = 1;
        CU_STREAM_NON_BLOCKING: c_uint = 1;
        CU_STREAM_WAIT_VALUE_EQ: c_uint = 1;
        CU_STREAM_WAIT_VALUE_GEQ: c_uint = 0;
    }
    structs {
        CUuuid {
            bytes: [c_char; 16],
        }
        CUipcEventHandle {
            reserved: [c_char; 64],
        }
        CUipcMemHandle {
            reserved: [c_char; 64],
        }
        CUDA_MEMCPY2D {
            srcXInBytes: usize,
            srcY: usize,
            srcMemoryType: CUmemorytype,
            srcHost: *const c_void,
            srcDevice: CUdeviceptr,
            srcArray: CUarray,
            srcPitch: usize,
            dstXInBytes: usize,
            dstY: usize,
            dstMemoryType: CUmemorytype,
            dstHost: *mut c_void,
            dstDevice: CUdeviceptr,
            dstArray: CUarray,
            dstPitch: usize,
            WidthInBytes: usize,
            Height: usize,
        }
        CUDA_KERNEL_NODE_PARAMS_v2 {
            func: CUfunction,
            gridDimX: c_uint,
            gridDimY: c_uint,
            gridDimZ: c_uint,
            blockDimX: c_uint,
            blockDimY: c_uint,
            blockDimZ: c_uint,
            sharedMemBytes: c_uint,
            kernelParams: *mut *mut c_void,
            extra: *mut *mut c_void,
            kern: CUkernel,
            ctx: CUcontext,
        }
        CUgraphEdgeData [12, 3] {
            _fields: [c_uchar; 8],
        }
        // CUDA 12 has it too, and asks for only half the alignment.
        #[repr(align(128))]
        CUtensorMap [13, 0] {
            opaque: [cuuint64_t; 16],
        }
        CUlaunchAttribute {
            id: CUlaunchAttributeID,
            _padding: [c_char; 4],
            value: CUlaunchAttributeValue,
        }
        #[repr(align(8))]
        CUlaunchAttributeValue {
            x as "clusterDim.x": c_uint,
            y as "clusterDim.y": c_uint,
            z as "clusterDim.z": c_uint,
            _rest: [c_char; 52],
        }
        CUlaunchConfig {
            gridDimX: c_uint,
            gridDimY: c_uint,
            gridDimZ: c_uint,
            blockDimX: c_uint,
            blockDimY: c_uint,
            blockDimZ: c_uint,
            sharedMemBytes: c_uint,
            hStream: CUstream,
            attrs: *mut CUlaunchAttribute,
            numAttrs: c_uint,
        }
        CUmemLocation {
            kind as "type": CUmemLocationType,
            id: c_int,
        }
        CUmemAccessDesc {
            location: CUmemLocation,
            flags: CUmemAccess_flags,
        }
        CUmemAllocationProp {
            kind as "type": CUmemAllocationType,
            requestedHandleTypes: CUmemAllocationHandleType,
            location: CUmemLocation,
            win32HandleMetaData: *mut c_void,
            compressionType as "allocFlags.compressionType": c_uchar,
            gpuDirectRDMACapable as "allocFlags.gpuDirectRDMACapable": c_uchar,
            _rest: [c_uchar; 6],
        }
        CUstreamBatchMemOpParams {
            operation: CUstreamBatchMemOpType,
            address as "waitValue.address": CUdeviceptr,
            value as "waitValue.value64": cuuint64_t,
            flags as "waitValue.flags": c_uint,
            _rest: [cuuint64_t; 2],
        }
    }
}
