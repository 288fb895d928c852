// The runtime's errors.

#define POLYGPU_EACH_ERROR(each) \
    each(cudaSuccess, 0, "no error") \
    each(cudaErrorInvalidValue, 1, "invalid argument") \
    each(cudaErrorMemoryAllocation, 2, "out of memory") \
    each(cudaErrorInitializationError, 3, "initialization error") \
    each(cudaErrorCudartUnloading, 4, "driver shutting down") \
    each(cudaErrorInvalidConfiguration, 9, "invalid configuration argument") \
    each(cudaErrorInvalidPitchValue, 12, "invalid pitch argument") \
    each(cudaErrorInvalidSymbol, 13, "invalid device symbol") \
    each(cudaErrorInvalidHostPointer, 16, "invalid host pointer") \
    each(cudaErrorInvalidDevicePointer, 17, "invalid device pointer") \
    each(cudaErrorInvalidTexture, 18, "invalid texture reference") \
    each(cudaErrorInvalidMemcpyDirection, 21, "invalid copy direction for memcpy") \
    each(cudaErrorNotYetImplemented, 31, "feature not yet implemented") \
    each(cudaErrorStubLibrary, 34, "CUDA driver is a stub library") \
    each(cudaErrorInsufficientDriver, 35, "CUDA driver version is insufficient for CUDA runtime version") \
    each(cudaErrorDevicesUnavailable, 46, "CUDA-capable device(s) is/are busy or unavailable") \
    each(cudaErrorMissingConfiguration, 52, "__global__ function call is not configured") \
    each(cudaErrorInvalidDeviceFunction, 98, "invalid device function") \
    each(cudaErrorNoDevice, 100, "no CUDA-capable device is detected") \
    each(cudaErrorInvalidDevice, 101, "invalid device ordinal") \
    each(cudaErrorInvalidKernelImage, 200, "device kernel image is invalid") \
    each(cudaErrorDeviceUninitialized, 201, "invalid device context") \
    each(cudaErrorNoKernelImageForDevice, 209, "no kernel image is available for execution on the device") \
    each(cudaErrorECCUncorrectable, 214, "uncorrectable ECC error encountered") \
    each(cudaErrorUnsupportedLimit, 215, "limit is not supported on this architecture") \
    each(cudaErrorPeerAccessUnsupported, 217, "peer access is not supported between these two devices") \
    each(cudaErrorInvalidPtx, 218, "a PTX JIT compilation failed") \
    each(cudaErrorJitCompilerNotFound, 221, "PTX JIT compiler library not found") \
    each(cudaErrorInvalidSource, 300, "device kernel source is invalid") \
    each(cudaErrorOperatingSystem, 304, "OS call failed or operation not supported on this OS") \
    each(cudaErrorInvalidResourceHandle, 400, "invalid resource handle") \
    each(cudaErrorIllegalState, 401, "the operation cannot be performed in the present state") \
    each(cudaErrorSymbolNotFound, 500, "named symbol not found") \
    each(cudaErrorNotReady, 600, "device not ready") \
    each(cudaErrorIllegalAddress, 700, "an illegal memory access was encountered") \
    each(cudaErrorLaunchOutOfResources, 701, "too many resources requested for launch") \
    each(cudaErrorLaunchTimeout, 702, "the launch timed out and was terminated") \
    each(cudaErrorPeerAccessAlreadyEnabled, 704, "peer access is already enabled") \
    each(cudaErrorPeerAccessNotEnabled, 705, "peer access has not been enabled") \
    each(cudaErrorSetOnActiveProcess, 708, "cannot set while device is active in this process") \
    each(cudaErrorContextIsDestroyed, 709, "context is destroyed") \
    each(cudaErrorAssert, 710, "device-side assert triggered") \
    each(cudaErrorHostMemoryAlreadyRegistered, 712, "part or all of the requested memory range is already mapped") \
    each(cudaErrorHostMemoryNotRegistered, 713, "pointer does not correspond to a registered memory region") \
    each(cudaErrorIllegalInstruction, 715, "an illegal instruction was encountered") \
    each(cudaErrorMisalignedAddress, 716, "misaligned address") \
    each(cudaErrorLaunchFailure, 719, "unspecified launch failure") \
    each(cudaErrorCooperativeLaunchTooLarge, 720, "too many blocks in cooperative launch") \
    each(cudaErrorNotPermitted, 800, "operation not permitted") \
    each(cudaErrorNotSupported, 801, "operation not supported") \
    each(cudaErrorStreamCaptureUnsupported, 900, "operation not permitted when stream is capturing") \
    each(cudaErrorStreamCaptureInvalidated, 901, "operation failed due to a previous error during capture") \
    each(cudaErrorStreamCaptureUnmatched, 903, "the capture was not initiated in this stream") \
    each(cudaErrorStreamCaptureUnjoined, 904, "capturing stream has unjoined work") \
    each(cudaErrorStreamCaptureIsolation, 905, "dependency created on uncaptured work in another stream") \
    each(cudaErrorStreamCaptureImplicit, 906, "operation would make the legacy stream depend on a capturing blocking stream") \
    each(cudaErrorCapturedEvent, 907, "operation not permitted on an event last recorded in a capturing stream") \
    each(cudaErrorTimeout, 909, "wait operation timed out") \
    each(cudaErrorGraphExecUpdateFailure, 910, "the graph update was not performed") \
    each(cudaErrorInvalidClusterSize, 912, "invalid cluster size") \
    each(cudaErrorUnknown, 999, "unknown error")

#define POLYGPU_VALUE(name, value, text) name = value,
typedef enum cudaError { POLYGPU_EACH_ERROR(POLYGPU_VALUE) } cudaError_t;

#define POLYGPU_NAME_OF(name, value, text) case name: return #name;
static inline const char* cudaGetErrorName(cudaError_t error) {
    switch (error) { POLYGPU_EACH_ERROR(POLYGPU_NAME_OF) }
    return "unrecognized error code";
}

#define POLYGPU_TEXT_OF(name, value, text) case name: return text;
static inline const char* cudaGetErrorString(cudaError_t error) {
    switch (error) { POLYGPU_EACH_ERROR(POLYGPU_TEXT_OF) }
    return "unrecognized error code";
}

#undef POLYGPU_EACH_ERROR
#undef POLYGPU_VALUE
#undef POLYGPU_NAME_OF
#undef POLYGPU_TEXT_OF
