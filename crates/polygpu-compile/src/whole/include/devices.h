// Errors and devices.

POLYGPU_API cudaGetLastError() { return polygpu_cudart_last_error(1); }
POLYGPU_API cudaPeekAtLastError() { return polygpu_cudart_last_error(0); }

// Gives the caller a value that needs no device.
#define POLYGPU_GIVE(result, value) ((result) ? (*(result) = (value), cudaSuccess) : polygpu_cudart_fail(cudaErrorInvalidValue))

// An attribute, its number, and the type and name of its field among the properties.
#define POLYGPU_EACH_PROPERTY(each) \
    each(MaxThreadsPerBlock, 1, int, maxThreadsPerBlock) \
    each(MaxSharedMemoryPerBlock, 8, size_t, sharedMemPerBlock) \
    each(TotalConstantMemory, 9, size_t, totalConstMem) \
    each(WarpSize, 10, int, warpSize) \
    each(MaxPitch, 11, size_t, memPitch) \
    each(MaxRegistersPerBlock, 12, int, regsPerBlock) \
    each(ClockRate, 13, int, clockRate) \
    each(TextureAlignment, 14, size_t, textureAlignment) \
    each(GpuOverlap, 15, int, deviceOverlap) \
    each(MultiProcessorCount, 16, int, multiProcessorCount) \
    each(KernelExecTimeout, 17, int, kernelExecTimeoutEnabled) \
    each(Integrated, 18, int, integrated) \
    each(CanMapHostMemory, 19, int, canMapHostMemory) \
    each(ComputeMode, 20, int, computeMode) \
    each(SurfaceAlignment, 30, size_t, surfaceAlignment) \
    each(ConcurrentKernels, 31, int, concurrentKernels) \
    each(EccEnabled, 32, int, ECCEnabled) \
    each(PciBusId, 33, int, pciBusID) \
    each(PciDeviceId, 34, int, pciDeviceID) \
    each(TccDriver, 35, int, tccDriver) \
    each(MemoryClockRate, 36, int, memoryClockRate) \
    each(GlobalMemoryBusWidth, 37, int, memoryBusWidth) \
    each(L2CacheSize, 38, int, l2CacheSize) \
    each(MaxThreadsPerMultiProcessor, 39, int, maxThreadsPerMultiProcessor) \
    each(AsyncEngineCount, 40, int, asyncEngineCount) \
    each(UnifiedAddressing, 41, int, unifiedAddressing) \
    each(PciDomainId, 50, int, pciDomainID) \
    each(TexturePitchAlignment, 51, size_t, texturePitchAlignment) \
    each(ComputeCapabilityMajor, 75, int, major) \
    each(ComputeCapabilityMinor, 76, int, minor) \
    each(StreamPrioritiesSupported, 78, int, streamPrioritiesSupported) \
    each(GlobalL1CacheSupported, 79, int, globalL1CacheSupported) \
    each(LocalL1CacheSupported, 80, int, localL1CacheSupported) \
    each(MaxSharedMemoryPerMultiprocessor, 81, size_t, sharedMemPerMultiprocessor) \
    each(MaxRegistersPerMultiprocessor, 82, int, regsPerMultiprocessor) \
    each(ManagedMemory, 83, int, managedMemory) \
    each(IsMultiGpuBoard, 84, int, isMultiGpuBoard) \
    each(MultiGpuBoardGroupID, 85, int, multiGpuBoardGroupID) \
    each(HostNativeAtomicSupported, 86, int, hostNativeAtomicSupported) \
    each(SingleToDoublePrecisionPerfRatio, 87, int, singleToDoublePrecisionPerfRatio) \
    each(PageableMemoryAccess, 88, int, pageableMemoryAccess) \
    each(ConcurrentManagedAccess, 89, int, concurrentManagedAccess) \
    each(ComputePreemptionSupported, 90, int, computePreemptionSupported) \
    each(CanUseHostPointerForRegisteredMem, 91, int, canUseHostPointerForRegisteredMem) \
    each(CooperativeLaunch, 95, int, cooperativeLaunch) \
    each(CooperativeMultiDeviceLaunch, 96, int, cooperativeMultiDeviceLaunch) \
    each(MaxSharedMemoryPerBlockOptin, 97, size_t, sharedMemPerBlockOptin) \
    each(HostRegisterSupported, 99, int, hostRegisterSupported) \
    each(PageableMemoryAccessUsesHostPageTables, 100, int, pageableMemoryAccessUsesHostPageTables) \
    each(DirectManagedMemAccessFromHost, 101, int, directManagedMemAccessFromHost) \
    each(MaxBlocksPerMultiprocessor, 106, int, maxBlocksPerMultiProcessor) \
    each(MaxPersistingL2CacheSize, 108, int, persistingL2CacheMaxSize) \
    each(MaxAccessPolicyWindowSize, 109, int, accessPolicyMaxWindowSize) \
    each(ReservedSharedMemoryPerBlock, 111, size_t, reservedSharedMemPerBlock) \
    each(MemoryPoolsSupported, 115, int, memoryPoolsSupported) \
    each(ClusterLaunch, 120, int, clusterLaunch)

#define POLYGPU_ATTRIBUTE(name, number, Type, field) cudaDevAttr##name = number,
typedef enum cudaDeviceAttr {
    cudaDevAttrMaxBlockDimX = 2, cudaDevAttrMaxBlockDimY, cudaDevAttrMaxBlockDimZ,
    cudaDevAttrMaxGridDimX, cudaDevAttrMaxGridDimY, cudaDevAttrMaxGridDimZ,
    POLYGPU_EACH_PROPERTY(POLYGPU_ATTRIBUTE)
} cudaDeviceAttr;

#define POLYGPU_FIELD(name, number, Type, field) Type field;
typedef struct cudaDeviceProp {
    char name[256];
    cudaUUID_t uuid;
    size_t totalGlobalMem;
    int maxThreadsDim[3], maxGridSize[3];
    POLYGPU_EACH_PROPERTY(POLYGPU_FIELD)
    // There are no textures, so these are 0.
    int maxTexture1D, maxTexture2D[2], maxTexture3D[3], maxTexture1DLayered[2], maxTexture2DLayered[3];
} cudaDeviceProp;

POLYGPU_API cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    return polygpu_cudart_attribute(value, attribute, device);
}

// It does nothing once there is an error.
static inline int polygpu_property(cudaError_t* error, int attribute, int device) {
    int value = 0;
    if (!*error) *error = polygpu_cudart_attribute(&value, attribute, device);
    return value;
}

#define POLYGPU_FILL(name, number, Type, field) all->field = polygpu_property(&error, number, device);
POLYGPU_API cudaGetDeviceProperties(cudaDeviceProp* all, int device) {
    if (!all) return polygpu_cudart_fail(cudaErrorInvalidValue);
    __builtin_memset(all, 0, sizeof *all);
    cudaError_t error = polygpu_cudart_identity(&all->name, &all->uuid, &all->totalGlobalMem, device);
    for (int axis = 0; axis < 3; axis++) {
        all->maxThreadsDim[axis] = polygpu_property(&error, cudaDevAttrMaxBlockDimX + axis, device);
        all->maxGridSize[axis] = polygpu_property(&error, cudaDevAttrMaxGridDimX + axis, device);
    }
    POLYGPU_EACH_PROPERTY(POLYGPU_FILL)
    return error;
}

#undef POLYGPU_EACH_PROPERTY
#undef POLYGPU_ATTRIBUTE
#undef POLYGPU_FIELD
#undef POLYGPU_FILL

POLYGPU_API cudaGetDeviceCount(int* count) { return polygpu_cudart_device_count(count); }
POLYGPU_API cudaGetDevice(int* device) { return polygpu_cudart_device(device); }
POLYGPU_API cudaSetDevice(int device) { return polygpu_cudart_set_device(device); }
POLYGPU_API cudaDeviceSynchronize() { return polygpu_cudart_synchronize(); }
POLYGPU_API cudaThreadSynchronize() { return polygpu_cudart_synchronize(); }
POLYGPU_API cudaDeviceReset() { return polygpu_cudart_reset(); }
POLYGPU_API cudaThreadExit() { return polygpu_cudart_reset(); }
POLYGPU_API cudaRuntimeGetVersion(int* version) { return POLYGPU_GIVE(version, CUDART_VERSION); }
POLYGPU_API cudaDriverGetVersion(int* version) { return POLYGPU_GIVE(version, CUDART_VERSION); }
POLYGPU_API cudaDeviceGetLimit(size_t* value, cudaLimit limit) { return polygpu_cudart_limit(value, limit); }
POLYGPU_API cudaDeviceSetLimit(cudaLimit limit, size_t value) { return polygpu_cudart_set_limit(limit, value); }

POLYGPU_API cudaInitDevice(int device, unsigned, unsigned) {
    int size;
    return cudaDeviceGetAttribute(&size, cudaDevAttrWarpSize, device);
}

// The first that has at least the wanted compute capability.
POLYGPU_API cudaChooseDevice(int* device, const cudaDeviceProp* wanted) {
    int count = 0;
    cudaError_t error = wanted ? cudaGetDeviceCount(&count) : polygpu_cudart_fail(cudaErrorInvalidValue);
    if (error) return error;
    for (int index = 0; index < count; index++) {
        cudaDeviceProp has;
        if ((error = cudaGetDeviceProperties(&has, index))) return error;
        if (has.major * 100 + has.minor >= wanted->major * 100 + wanted->minor) return POLYGPU_GIVE(device, index);
    }
    return POLYGPU_GIVE(device, 0);
}

POLYGPU_API cudaDeviceGetPCIBusId(char* text, int length, int device) {
    cudaDeviceProp has;
    cudaError_t error = text && length > 0 ? cudaGetDeviceProperties(&has, device) : polygpu_cudart_fail(cudaErrorInvalidValue);
    if (error) return error;
    return __builtin_snprintf(text, length, "%04X:%02X:%02X.0", has.pciDomainID, has.pciBusID, has.pciDeviceID), cudaSuccess;
}

POLYGPU_API cudaDeviceCanAccessPeer(int* can, int device, int peer) { return polygpu_cudart_can_access(can, device, peer); }
POLYGPU_API cudaDeviceEnablePeerAccess(int peer, unsigned) { return polygpu_cudart_peer_access(peer, 1); }
POLYGPU_API cudaDeviceDisablePeerAccess(int peer) { return polygpu_cudart_peer_access(peer, 0); }

// Only whether there is access is known, and the rest is 0.
POLYGPU_API cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr attribute, int device, int peer) {
    cudaError_t error = polygpu_cudart_can_access(value, device, peer);
    if (!error && attribute != cudaDevP2PAttrAccessSupported) *value = 0;
    return error;
}

// Hints, which change no result.
POLYGPU_API cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
POLYGPU_API cudaGetDeviceFlags(unsigned* flags) { return POLYGPU_GIVE(flags, cudaDeviceMapHost); }
POLYGPU_API cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
POLYGPU_API cudaDeviceGetCacheConfig(cudaFuncCache* choice) { return POLYGPU_GIVE(choice, cudaFuncCachePreferNone); }
POLYGPU_API cudaDeviceSetSharedMemConfig(cudaSharedMemConfig) { return cudaSuccess; }
POLYGPU_API cudaCtxResetPersistingL2Cache() { return cudaSuccess; }
POLYGPU_API cudaProfilerStart() { return cudaSuccess; }
POLYGPU_API cudaProfilerStop() { return cudaSuccess; }
