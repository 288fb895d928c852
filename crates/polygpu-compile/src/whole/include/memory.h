// Memory, copies, fills and symbols.

#define POLYGPU_OF_ANY template <class Type> POLYGPU_API
#define POLYGPU_ALLOCATOR(name, parameters, call)                                             \
    POLYGPU_API name(void** start, POLYGPU_BARE parameters) { return call; }                  \
    POLYGPU_OF_ANY name(Type** typed, POLYGPU_BARE parameters) { void** start = (void**)typed; return call; }
#define POLYGPU_BARE(...) __VA_ARGS__

namespace polygpu_host {
POLYGPU_API pitched(void** start, size_t* pitch, size_t width, size_t rows) {
    size_t padded = (width + 511) / 512 * 512, bytes;
    if (padded < width || __builtin_mul_overflow(padded, rows, &bytes)) return polygpu_cudart_fail(cudaErrorMemoryAllocation);
    cudaError_t error = give(pitch, padded);
    return error ? error : polygpu_cudart_alloc(start, bytes, cudaMemoryTypeDevice);
}

POLYGPU_API on_device(void** start, void* host) {
    cudaPointerAttributes found;
    if (cudaError_t error = polygpu_cudart_pointer_info(&found, host)) return error;
    return found.hostPointer && found.devicePointer ? give(start, found.devicePointer) : polygpu_cudart_fail(cudaErrorInvalidValue);
}
}

POLYGPU_ALLOCATOR(cudaMalloc, (size_t bytes), polygpu_cudart_alloc(start, bytes, cudaMemoryTypeDevice))
POLYGPU_ALLOCATOR(cudaMallocHost, (size_t bytes, unsigned = 0), polygpu_cudart_alloc(start, bytes, cudaMemoryTypeHost))
POLYGPU_ALLOCATOR(cudaHostAlloc, (size_t bytes, unsigned), polygpu_cudart_alloc(start, bytes, cudaMemoryTypeHost))
POLYGPU_ALLOCATOR(cudaMallocManaged, (size_t bytes, unsigned = 0), polygpu_cudart_alloc(start, bytes, cudaMemoryTypeManaged))
POLYGPU_ALLOCATOR(cudaMallocAsync, (size_t bytes, cudaStream_t stream), polygpu_cudart_alloc_on(start, bytes, POLYGPU_STREAM))
POLYGPU_ALLOCATOR(cudaMallocFromPoolAsync, (size_t bytes, cudaMemPool_t, cudaStream_t stream), polygpu_cudart_alloc_on(start, bytes, POLYGPU_STREAM))
POLYGPU_ALLOCATOR(cudaMallocPitch, (size_t* pitch, size_t width, size_t rows), polygpu_host::pitched(start, pitch, width, rows))
POLYGPU_ALLOCATOR(cudaHostGetDevicePointer, (void* host, unsigned), polygpu_host::on_device(start, host))

POLYGPU_API cudaMalloc3D(cudaPitchedPtr* result, cudaExtent size) {
    size_t rows;
    if (!result || __builtin_mul_overflow(size.height, size.depth, &rows)) return polygpu_cudart_fail(cudaErrorInvalidValue);
    *result = {nullptr, 0, size.width, size.height};
    return cudaMallocPitch(&result->ptr, &result->pitch, size.width, rows);
}

POLYGPU_API cudaFree(void* start) { return polygpu_cudart_free(start); }
POLYGPU_API cudaFreeHost(void* start) { return polygpu_cudart_free(start); }
POLYGPU_API cudaFreeAsync(void* start, cudaStream_t stream) { return polygpu_cudart_free_on(start, POLYGPU_STREAM); }
POLYGPU_API cudaHostRegister(void* start, size_t bytes, unsigned) { return polygpu_cudart_pin(start, bytes); }
POLYGPU_API cudaHostUnregister(void* start) { return polygpu_cudart_unpin(start); }
POLYGPU_API cudaMemGetInfo(size_t* free, size_t* total) { return polygpu_cudart_memory_info(free, total); }
POLYGPU_API cudaPointerGetAttributes(cudaPointerAttributes* found, const void* address) { return polygpu_cudart_pointer_info(found, address); }

// Hints, which change no result. The one pool is polygpu's allocator.
POLYGPU_API cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t = 0) { return cudaSuccess; }
POLYGPU_API cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation, unsigned, cudaStream_t = 0) { return cudaSuccess; }
POLYGPU_API cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, int) { return cudaSuccess; }
POLYGPU_API cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, cudaMemLocation) { return cudaSuccess; }
POLYGPU_API cudaStreamAttachMemAsync(cudaStream_t, const void*, size_t = 0, unsigned = 0) { return cudaSuccess; }
POLYGPU_API cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int) { return polygpu_host::give(pool, 1L); }
POLYGPU_API cudaDeviceGetMemPool(cudaMemPool_t* pool, int) { return polygpu_host::give(pool, 1L); }
POLYGPU_API cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
POLYGPU_API cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return cudaSuccess; }

namespace polygpu_host {
// The address of `bytes` at `offset` in the device's copy of a variable.
POLYGPU_API within(void** address, const void* symbol, size_t offset, size_t bytes) {
    size_t size;
    if (cudaError_t error = polygpu_cudart_symbol(address, &size, symbol)) return error;
    if (offset > size || bytes > size - offset) return polygpu_cudart_fail(cudaErrorInvalidValue);
    return *address = (char*)*address + offset, cudaSuccess;
}

static inline polygpu_cudart_rows slice(cudaPitchedPtr all, cudaPos corner, size_t z) {
    return {(char*)all.ptr + ((corner.z + z) * all.ysize + corner.y) * all.pitch + corner.x, all.pitch};
}

// A symbol is given as the variable, or as its address in a `const void*`.
template <class Type> static inline const void* symbol(const Type& variable) { return (const void*)__builtin_addressof(variable); }
static inline const void* symbol(const void* address) { return address; }
}

// Each of these has a form that waits and one that takes a stream, which `...` stands for.
#define POLYGPU_TRANSFERS(Async, waits, ...)                                                  \
    POLYGPU_API cudaMemcpy2D##Async(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows, cudaMemcpyKind kind __VA_ARGS__) { \
        return polygpu_cudart_copy({to, to_pitch}, {from, from_pitch}, width, rows, kind, POLYGPU_ON, waits); \
    }                                                                                         \
    POLYGPU_API cudaMemcpy##Async(void* to, const void* from, size_t bytes, cudaMemcpyKind kind __VA_ARGS__) { \
        return polygpu_cudart_copy({to, bytes}, {from, bytes}, bytes, 1, kind, POLYGPU_ON, waits); \
    }                                                                                         \
    POLYGPU_API cudaMemcpyPeer##Async(void* to, int, const void* from, int, size_t bytes __VA_ARGS__) { \
        return polygpu_cudart_copy({to, bytes}, {from, bytes}, bytes, 1, cudaMemcpyDeviceToDevice, POLYGPU_ON, waits); \
    }                                                                                         \
    POLYGPU_API cudaMemcpy3D##Async(const cudaMemcpy3DParms* copy __VA_ARGS__) {              \
        cudaError_t error = !copy || copy->srcArray || copy->dstArray ? polygpu_cudart_fail(cudaErrorInvalidValue) : cudaSuccess; \
        for (size_t z = 0; !error && z < copy->extent.depth; z++)                             \
            error = polygpu_cudart_copy(polygpu_host::slice(copy->dstPtr, copy->dstPos, z), polygpu_host::slice(copy->srcPtr, copy->srcPos, z), \
                                        copy->extent.width, copy->extent.height, copy->kind, POLYGPU_ON, waits); \
        return error;                                                                         \
    }                                                                                         \
    POLYGPU_API cudaMemset2D##Async(void* to, size_t pitch, int value, size_t width, size_t rows __VA_ARGS__) { \
        return polygpu_cudart_fill({to, pitch}, value, width, rows, POLYGPU_ON, waits);       \
    }                                                                                         \
    POLYGPU_API cudaMemset##Async(void* to, int value, size_t bytes __VA_ARGS__) {            \
        return polygpu_cudart_fill({to, bytes}, value, bytes, 1, POLYGPU_ON, waits);          \
    }                                                                                         \
    POLYGPU_API cudaMemset3D##Async(cudaPitchedPtr to, int value, cudaExtent size __VA_ARGS__) { \
        cudaError_t error = cudaSuccess;                                                      \
        for (size_t z = 0; !error && z < size.depth; z++)                                     \
            error = polygpu_cudart_fill(polygpu_host::slice(to, {}, z), value, size.width, size.height, POLYGPU_ON, waits); \
        return error;                                                                         \
    }                                                                                         \
    POLYGPU_OF_ANY cudaMemcpyToSymbol##Async(const Type& symbol, const void* from, size_t bytes, size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyHostToDevice __VA_ARGS__) { \
        void* to;                                                                             \
        cudaError_t error = polygpu_host::within(&to, polygpu_host::symbol(symbol), offset, bytes); \
        return error ? error : polygpu_cudart_copy({to, bytes}, {from, bytes}, bytes, 1, kind, POLYGPU_ON, waits); \
    }                                                                                         \
    POLYGPU_OF_ANY cudaMemcpyFromSymbol##Async(void* to, const Type& symbol, size_t bytes, size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyDeviceToHost __VA_ARGS__) { \
        void* from;                                                                           \
        cudaError_t error = polygpu_host::within(&from, polygpu_host::symbol(symbol), offset, bytes); \
        return error ? error : polygpu_cudart_copy({to, bytes}, {from, bytes}, bytes, 1, kind, POLYGPU_ON, waits); \
    }

#define POLYGPU_ON polygpu_host::chosen(0)
POLYGPU_TRANSFERS(, true, )
#undef POLYGPU_ON
#define POLYGPU_ON POLYGPU_STREAM
POLYGPU_TRANSFERS(Async, false, , cudaStream_t stream = 0)

POLYGPU_OF_ANY cudaGetSymbolAddress(void** address, const Type& symbol) {
    size_t size;
    return polygpu_cudart_symbol(address, &size, polygpu_host::symbol(symbol));
}

POLYGPU_OF_ANY cudaGetSymbolSize(size_t* size, const Type& symbol) {
    void* address;
    return polygpu_cudart_symbol(&address, size, polygpu_host::symbol(symbol));
}

#undef POLYGPU_OF_ANY
#undef POLYGPU_ALLOCATOR
#undef POLYGPU_BARE
#undef POLYGPU_TRANSFERS
#undef POLYGPU_ON
