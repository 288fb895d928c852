//! Types and constants of `hip_runtime_api.h`.

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_ushort, c_void};

types! {
    aliases {
        hipDevice_t = c_int;
        hipDeviceptr_t = *mut c_void;
    }
    handles {
        hipCtx_t;
        hipEvent_t;
        hipFunction_t;
        hipGraph_t;
        hipGraphExec_t;
        hipGraphNode_t;
        hipMemGenericAllocationHandle_t;
        hipModule_t;
        hipStream_t;
    }
    enums {
        hipError_t {
            hipSuccess = 0,
            hipErrorInvalidValue = 1,
            hipErrorOutOfMemory = 2,
            hipErrorNotInitialized = 3,
            hipErrorDeinitialized = 4,
            hipErrorInvalidConfiguration = 9,
            hipErrorInsufficientDriver = 35,
            hipErrorInvalidDeviceFunction = 98,
            hipErrorNoDevice = 100,
            hipErrorInvalidDevice = 101,
            hipErrorInvalidImage = 200,
            hipErrorNoBinaryForGpu = 209,
            hipErrorECCNotCorrectable = 214,
            hipErrorPeerAccessUnsupported = 217,
            hipErrorInvalidKernelFile = 218,
            hipErrorOperatingSystem = 304,
            hipErrorInvalidHandle = 400,
            hipErrorNotFound = 500,
            hipErrorNotReady = 600,
            hipErrorIllegalAddress = 700,
            hipErrorLaunchOutOfResources = 701,
            hipErrorLaunchTimeOut = 702,
            hipErrorPeerAccessAlreadyEnabled = 704,
            hipErrorAssert = 710,
            hipErrorHostMemoryAlreadyRegistered = 712,
            hipErrorHostMemoryNotRegistered = 713,
            hipErrorLaunchFailure = 719,
            hipErrorCooperativeLaunchTooLarge = 720,
            hipErrorNotSupported = 801,
            hipErrorStreamCaptureUnsupported = 900,
            hipErrorStreamCaptureInvalidated = 901,
            hipErrorStreamCaptureImplicit = 906,
            hipErrorUnknown = 999,
        }
        hipDeviceAttribute_t {
            hipDeviceAttributeCooperativeLaunch = 10,
            hipDeviceAttributeManagedMemory = 24,
            hipDeviceAttributeMaxBlockDimX = 26,
            hipDeviceAttributeMaxBlockDimY = 27,
            hipDeviceAttributeMaxBlockDimZ = 28,
            hipDeviceAttributeMaxGridDimX = 29,
            hipDeviceAttributeMaxGridDimY = 30,
            hipDeviceAttributeMaxGridDimZ = 31,
            hipDeviceAttributeMaxThreadsPerBlock = 56,
            hipDeviceAttributeMaxThreadsPerMultiProcessor = 57,
            hipDeviceAttributeMultiprocessorCount = 63,
            hipDeviceAttributeMaxSharedMemoryPerBlock = 74,
            hipDeviceAttributeSharedMemPerMultiprocessor = 76,
            hipDeviceAttributeWarpSize = 87,
            hipDeviceAttributeVirtualMemoryManagementSupported = 89,
            hipDeviceAttributeMaxSharedMemoryPerMultiprocessor = 10002,
            hipDeviceAttributeCanUseStreamWaitValue = 10013,
        }
        hipFunction_attribute {
            HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
            HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
            HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3,
            HIP_FUNC_ATTRIBUTE_NUM_REGS = 4,
        }
        hipFuncCache_t {
            hipFuncCachePreferNone = 0,
            hipFuncCachePreferShared = 1,
            hipFuncCachePreferL1 = 2,
            hipFuncCachePreferEqual = 3,
        }
        hipGraphNodeType {
            hipGraphNodeTypeKernel = 0,
            hipGraphNodeTypeMemcpy = 1,
            hipGraphNodeTypeMemset = 2,
        }
        hipJitOption {}
        hipMemcpyKind {
            hipMemcpyHostToDevice = 1,
            hipMemcpyDeviceToHost = 2,
            hipMemcpyDeviceToDevice = 3,
        }
        hipLimit_t {
            hipLimitStackSize = 0,
            hipLimitMallocHeapSize = 2,
        }
        hipMemoryType {
            hipMemoryTypeUnregistered = 0,
            hipMemoryTypeHost = 1,
            hipMemoryTypeDevice = 2,
            hipMemoryTypeManaged = 3,
        }
        hipPointer_attribute {
            HIP_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
        }
        hipMemAccessFlags {
            hipMemAccessFlagsProtNone = 0,
            hipMemAccessFlagsProtRead = 1,
            hipMemAccessFlagsProtReadWrite = 3,
        }
        hipMemAllocationGranularity_flags {
            hipMemAllocationGranularityMinimum = 0,
            hipMemAllocationGranularityRecommended = 1,
        }
        hipMemAllocationHandleType {
            hipMemHandleTypeNone = 0,
            hipMemHandleTypePosixFileDescriptor = 1,
        }
        hipMemAllocationType {
            hipMemAllocationTypePinned = 1,
        }
        hipMemLocationType {
            hipMemLocationTypeDevice = 1,
            hipMemLocationTypeHost [7, 2] = 2,
        }
        hipStreamCaptureMode {
            hipStreamCaptureModeRelaxed = 2,
        }
        hipStreamCaptureStatus {
            hipStreamCaptureStatusNone = 0,
            hipStreamCaptureStatusActive = 1,
            hipStreamCaptureStatusInvalidated = 2,
        }
    }
    constants {
        hipEventDefault: c_uint = 0;
        hipEventDisableTiming: c_uint = 2;
        hipHostMallocMapped: c_uint = 2;
        hipHostMallocPortable: c_uint = 1;
        hipHostRegisterMapped: c_uint = 2;
        hipHostRegisterPortable: c_uint = 1;
        hipIpcMemLazyEnablePeerAccess: c_uint = 1;
        hipMemAttachGlobal: c_uint = 1;
        hipStreamNonBlocking: c_uint = 1;
        hipStreamSetCaptureDependencies: c_uint = 1;
        hipStreamWaitValueEq: c_uint = 1;
        hipStreamWaitValueGte: c_uint = 0;
    }
    structs {
        dim3 {
            x: c_uint,
            y: c_uint,
            z: c_uint,
        }
        hipUUID {
            bytes: [c_char; 16],
        }
        hipDeviceProp_tR0600 {
            name: [c_char; 256],
            uuid: hipUUID,
            _luid: [c_char; 16],
            totalGlobalMem: usize,
            _memory: [c_char; 12],
            warpSize: c_int,
            _limits: [c_char; 848],
            gcnArchName: [c_char; 256],
            _rest: [c_char; 56],
        }
        hipIpcMemHandle_t {
            reserved: [c_char; 64],
        }
        hipFuncAttributes {
            binaryVersion: c_int,
            cacheModeCA: c_int,
            constSizeBytes: usize,
            localSizeBytes: usize,
            maxDynamicSharedSizeBytes: c_int,
            maxThreadsPerBlock: c_int,
            numRegs: c_int,
            preferredShmemCarveout: c_int,
            ptxVersion: c_int,
            sharedSizeBytes: usize,
        }
        hipKernelNodeParams {
            blockDim: dim3,
            extra: *mut *mut c_void,
            func: *mut c_void,
            gridDim: dim3,
            kernelParams: *mut *mut c_void,
            sharedMemBytes: c_uint,
        }
        hipMemLocation {
            kind as "type": hipMemLocationType,
            id: c_int,
        }
        hipMemAccessDesc {
            location: hipMemLocation,
            flags: hipMemAccessFlags,
        }
        hipMemAllocationProp {
            kind as "type": hipMemAllocationType,
            requestedHandleType: hipMemAllocationHandleType,
            location: hipMemLocation,
            win32HandleMetaData: *mut c_void,
            compressionType as "allocFlags.compressionType": c_uchar,
            gpuDirectRDMACapable as "allocFlags.gpuDirectRDMACapable": c_uchar,
            usage as "allocFlags.usage": c_ushort,
        }
        hipPointerAttribute_t {
            kind as "type": hipMemoryType,
            device: c_int,
            devicePointer: *mut c_void,
            hostPointer: *mut c_void,
            isManaged: c_int,
            allocationFlags: c_uint,
        }
    }
}
