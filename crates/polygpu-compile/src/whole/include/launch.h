// Launching by a kernel's address, its attributes, and its occupancy.

// A kernel is given as a pointer of its own type, or as a `void*`.
#define POLYGPU_OF_KERNEL template <class Function> POLYGPU_API

POLYGPU_OF_KERNEL cudaLaunchKernel(Function* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes = 0, cudaStream_t stream = 0) {
    polygpu_cudart_shape shape = {grid, block, shared_bytes, POLYGPU_STREAM, {}, false, false};
    return polygpu_cudart_launch((const void*)kernel, nullptr, &shape, arguments);
}

POLYGPU_OF_KERNEL cudaLaunchCooperativeKernel(Function* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes = 0, cudaStream_t stream = 0) {
    polygpu_cudart_shape shape = {grid, block, shared_bytes, POLYGPU_STREAM, {}, true, false};
    return polygpu_cudart_launch((const void*)kernel, nullptr, &shape, arguments);
}

POLYGPU_API cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
    if (!config) return polygpu_cudart_fail(cudaErrorInvalidValue);
    polygpu_cudart_shape shape = {config->gridDim, config->blockDim, config->dynamicSmemBytes, polygpu_stream(config->stream), {}, false, false};
    for (unsigned index = 0; index < config->numAttrs; index++) {
        const auto& [id, value] = config->attrs[index];
        // The others are hints.
        if (id == cudaLaunchAttributeCooperative) shape.is_cooperative = value.cooperative;
        if (id == cudaLaunchAttributeProgrammaticStreamSerialization) shape.is_dependent = value.programmaticStreamSerializationAllowed;
        if (id == cudaLaunchAttributeClusterDimension) memcpy(shape.cluster, &value.clusterDim, sizeof shape.cluster);
    }
    return polygpu_cudart_launch(kernel, nullptr, &shape, arguments);
}

namespace polygpu_host {
// The address of each argument. That of a reference is the address of a pointer.
template <class... Parameters> struct Addresses {
    void *objects[sizeof...(Parameters) + 1], **next = objects, *each[sizeof...(Parameters) + 1];

    __attribute__((always_inline)) explicit Addresses(const volatile Parameters&... values)
        : objects{(void*)__builtin_addressof(values)...}, each{(std::is_reference_v<Parameters> ? next++ : *next++)...} {}
};
}

template <class... Parameters, class... Arguments>
POLYGPU_API cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
    auto with_converted = [&](Parameters... values) {
        polygpu_host::Addresses<Parameters...> addresses(values...);
        return cudaLaunchKernelExC(config, (const void*)kernel, addresses.each);
    };
    return with_converted(std::forward<Arguments>(arguments)...);
}

POLYGPU_OF_KERNEL cudaFuncGetAttributes(cudaFuncAttributes* attributes, Function* kernel) { return polygpu_cudart_kernel_attributes(attributes, (const void*)kernel); }
POLYGPU_OF_KERNEL cudaFuncSetAttribute(Function* kernel, cudaFuncAttribute attribute, int value) { return polygpu_cudart_kernel_set_attribute((const void*)kernel, attribute, value); }
POLYGPU_OF_KERNEL cudaFuncSetSharedMemConfig(Function*, cudaSharedMemConfig) { return cudaSuccess; }

POLYGPU_OF_KERNEL cudaFuncSetCacheConfig(Function* kernel, cudaFuncCache choice) {
    const int percents[] = {-1, 100, 0, 50};
    return cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, percents[choice & 3]);
}

POLYGPU_OF_KERNEL cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* kernel, int threads, size_t shared_bytes) {
    return polygpu_cudart_occupancy(blocks, (const void*)kernel, threads, shared_bytes);
}

POLYGPU_OF_KERNEL cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, Function* kernel, int threads, size_t shared_bytes, unsigned) {
    return polygpu_cudart_occupancy(blocks, (const void*)kernel, threads, shared_bytes);
}

// The largest of the blocks that keep the most threads resident.
template <class Bytes, class Function>
POLYGPU_API cudaOccupancyMaxPotentialBlockSizeVariableSMem(int* grid, int* block, Function* kernel, Bytes shared_bytes_for, int limit = 0) {
    cudaFuncAttributes attributes;
    int device, multiprocessors, best_threads = 0, best_blocks = 0;
    cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
    error = error ? error : cudaGetDevice(&device);
    error = error ? error : cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
    if (error) return error;
    int most = limit > 0 && limit < attributes.maxThreadsPerBlock ? limit : attributes.maxThreadsPerBlock;
    for (int threads = most, blocks; threads > 0; threads = (threads - 1) / 32 * 32) {
        if ((error = polygpu_cudart_occupancy(&blocks, (const void*)kernel, threads, shared_bytes_for(threads)))) return error;
        if (blocks * threads > best_blocks * best_threads) best_threads = threads, best_blocks = blocks;
    }
    error = POLYGPU_GIVE(grid, best_blocks * multiprocessors);
    return error ? error : POLYGPU_GIVE(block, best_threads);
}

POLYGPU_OF_KERNEL cudaOccupancyMaxPotentialBlockSize(int* grid, int* block, Function* kernel, size_t shared_bytes = 0, int limit = 0) {
    return cudaOccupancyMaxPotentialBlockSizeVariableSMem(grid, block, kernel, [=](int) { return shared_bytes; }, limit);
}

POLYGPU_OF_KERNEL cudaOccupancyMaxPotentialBlockSizeWithFlags(int* grid, int* block, Function* kernel, size_t shared_bytes = 0, int limit = 0, unsigned = 0) {
    return cudaOccupancyMaxPotentialBlockSize(grid, block, kernel, shared_bytes, limit);
}

// The most with which that many blocks still fit, found by halving.
POLYGPU_OF_KERNEL cudaOccupancyAvailableDynamicSMemPerBlock(size_t* bytes, Function* kernel, int wanted, int threads) {
    size_t fits = 0;
    for (size_t step = 1 << 20; step; step /= 2) {
        int blocks;
        if (cudaError_t error = polygpu_cudart_occupancy(&blocks, (const void*)kernel, threads, fits + step)) return error;
        if (blocks >= wanted) fits += step;
    }
    return POLYGPU_GIVE(bytes, fits);
}

#undef POLYGPU_OF_KERNEL
