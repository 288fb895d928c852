// Memory, copies, fills and symbols.

#ifdef __cplusplus
#define POLYGPU_OF_ANY template <class Type> POLYGPU_API
#define POLYGPU_TYPED(name, parameters, call) POLYGPU_OF_ANY name(Type** typed, POLYGPU_BARE parameters) { void** start = (void**)typed; return call; }
// A symbol is given as the variable, or as its address in a `const void*`.
#define POLYGPU_SYMBOL const Type& symbol
template <class Type> static inline const void* polygpu_symbol(const Type& variable) { return (const void*)__builtin_addressof(variable); }
#else
#define POLYGPU_OF_ANY POLYGPU_API
#define POLYGPU_TYPED(...)
#define POLYGPU_SYMBOL const void* symbol
#endif
static inline const void* polygpu_symbol(const void* address) { return address; }

#define POLYGPU_BARE(...) __VA_ARGS__
#define POLYGPU_ALLOCATOR(name, parameters, call) POLYGPU_API name(void** start, POLYGPU_BARE parameters) { return call; } POLYGPU_TYPED(name, parameters, call)

POLYGPU_API polygpu_pitched(void** start, size_t* pitch, size_t width, size_t rows) {
    size_t padded = (width + 511) / 512 * 512, bytes;
    if (padded < width || __builtin_mul_overflow(padded, rows, &bytes)) return polygpu_cudart_fail(cudaErrorMemoryAllocation);
    cudaError_t error = POLYGPU_GIVE(pitch, padded);
    return error ? error : polygpu_cudart_alloc(start, bytes, cudaMemoryTypeDevice);
}

POLYGPU_API polygpu_on_device(void** start, void* host) {
    cudaPointerAttributes found;
    cudaError_t error = polygpu_cudart_pointer_info(&found, host);
    if (error) return error;
    return found.hostPointer && found.devicePointer ? POLYGPU_GIVE(start, found.devicePointer) : polygpu_cudart_fail(cudaErrorInvalidValue);
}

POLYGPU_ALLOCATOR(cudaMalloc, (size_t bytes), polygpu_cudart_alloc(start, bytes, cudaMemoryTypeDevice))
POLYGPU_ALLOCATOR(cudaMallocHost, (size_t bytes), polygpu_cudart_alloc(start, bytes, cudaMemoryTypeHost))
POLYGPU_TYPED(cudaMallocHost, (size_t bytes, unsigned), cudaMallocHost(start, bytes))
POLYGPU_ALLOCATOR(cudaHostAlloc, (size_t bytes, unsigned), polygpu_cudart_alloc(start, bytes, cudaMemoryTypeHost))
POLYGPU_ALLOCATOR(cudaMallocManaged, (size_t bytes, unsigned POLYGPU_OR(0)), polygpu_cudart_alloc(start, bytes, cudaMemoryTypeManaged))
POLYGPU_ALLOCATOR(cudaMallocAsync, (size_t bytes, cudaStream_t stream), polygpu_cudart_alloc_on(start, bytes, POLYGPU_STREAM))
POLYGPU_ALLOCATOR(cudaMallocFromPoolAsync, (size_t bytes, cudaMemPool_t, cudaStream_t stream), polygpu_cudart_alloc_on(start, bytes, POLYGPU_STREAM))
POLYGPU_ALLOCATOR(cudaMallocPitch, (size_t* pitch, size_t width, size_t rows), polygpu_pitched(start, pitch, width, rows))
POLYGPU_ALLOCATOR(cudaHostGetDevicePointer, (void* host, unsigned), polygpu_on_device(start, host))

POLYGPU_API cudaMalloc3D(cudaPitchedPtr* result, cudaExtent size) {
    size_t rows;
    if (!result || __builtin_mul_overflow(size.height, size.depth, &rows)) return polygpu_cudart_fail(cudaErrorInvalidValue);
    *result = make_cudaPitchedPtr(NULL, 0, size.width, size.height);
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
POLYGPU_API cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t POLYGPU_OR(0)) { return cudaSuccess; }
POLYGPU_API cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, int) { return cudaSuccess; }
#ifdef __cplusplus
POLYGPU_API cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation, unsigned, cudaStream_t POLYGPU_OR(0)) { return cudaSuccess; }
POLYGPU_API cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, cudaMemLocation) { return cudaSuccess; }
#endif
POLYGPU_API cudaStreamAttachMemAsync(cudaStream_t, const void*, size_t POLYGPU_OR(0), unsigned POLYGPU_OR(0)) { return cudaSuccess; }
POLYGPU_API cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int) { return POLYGPU_GIVE(pool, (cudaMemPool_t)1); }
POLYGPU_API cudaDeviceGetMemPool(cudaMemPool_t* pool, int) { return POLYGPU_GIVE(pool, (cudaMemPool_t)1); }
POLYGPU_API cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
POLYGPU_API cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return cudaSuccess; }

// The address of `bytes` at `offset` in the device's copy of a variable.
POLYGPU_API polygpu_within(void** address, const void* symbol, size_t offset, size_t bytes) {
    size_t size;
    cudaError_t error = polygpu_cudart_symbol(address, &size, symbol);
    if (error) return error;
    if (offset > size || bytes > size - offset) return polygpu_cudart_fail(cudaErrorInvalidValue);
    return *address = (char*)*address + offset, cudaSuccess;
}

static inline polygpu_cudart_rows polygpu_rows(const void* start, size_t pitch) {
    polygpu_cudart_rows rows = {start, pitch};
    return rows;
}

static inline polygpu_cudart_rows polygpu_slice(cudaPitchedPtr all, cudaPos corner, size_t z) {
    return polygpu_rows((char*)all.ptr + ((corner.z + z) * all.ysize + corner.y) * all.pitch + corner.x, all.pitch);
}

// Each of these has a form that waits and one that takes a stream, which `...` stands for.
#define POLYGPU_TRANSFERS(Async, waits, ...)                                                  \
    POLYGPU_API cudaMemcpy2D##Async(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows, cudaMemcpyKind kind __VA_ARGS__) { \
        return polygpu_cudart_copy(polygpu_rows(to, to_pitch), polygpu_rows(from, from_pitch), width, rows, kind, POLYGPU_ON, waits); \
    }                                                                                         \
    POLYGPU_API cudaMemcpy##Async(void* to, const void* from, size_t bytes, cudaMemcpyKind kind __VA_ARGS__) { \
        return polygpu_cudart_copy(polygpu_rows(to, bytes), polygpu_rows(from, bytes), bytes, 1, kind, POLYGPU_ON, waits); \
    }                                                                                         \
    POLYGPU_API cudaMemcpyPeer##Async(void* to, int, const void* from, int, size_t bytes __VA_ARGS__) { \
        return polygpu_cudart_copy(polygpu_rows(to, bytes), polygpu_rows(from, bytes), bytes, 1, cudaMemcpyDeviceToDevice, POLYGPU_ON, waits); \
    }                                                                                         \
    POLYGPU_API cudaMemcpy3D##Async(const cudaMemcpy3DParms* copy __VA_ARGS__) {              \
        cudaError_t error = !copy || copy->srcArray || copy->dstArray ? polygpu_cudart_fail(cudaErrorInvalidValue) : cudaSuccess; \
        for (size_t z = 0; !error && z < copy->extent.depth; z++)                             \
            error = polygpu_cudart_copy(polygpu_slice(copy->dstPtr, copy->dstPos, z), polygpu_slice(copy->srcPtr, copy->srcPos, z), \
                                        copy->extent.width, copy->extent.height, copy->kind, POLYGPU_ON, waits); \
        return error;                                                                         \
    }                                                                                         \
    POLYGPU_API cudaMemset2D##Async(void* to, size_t pitch, int value, size_t width, size_t rows __VA_ARGS__) { \
        return polygpu_cudart_fill(polygpu_rows(to, pitch), value, width, rows, POLYGPU_ON, waits);       \
    }                                                                                         \
    POLYGPU_API cudaMemset##Async(void* to, int value, size_t bytes __VA_ARGS__) {            \
        return polygpu_cudart_fill(polygpu_rows(to, bytes), value, bytes, 1, POLYGPU_ON, waits);          \
    }                                                                                         \
    POLYGPU_API cudaMemset3D##Async(cudaPitchedPtr to, int value, cudaExtent size __VA_ARGS__) { \
        cudaError_t error = cudaSuccess;                                                      \
        for (size_t z = 0; !error && z < size.depth; z++)                                     \
            error = polygpu_cudart_fill(polygpu_slice(to, make_cudaPos(0, 0, 0), z), value, size.width, size.height, POLYGPU_ON, waits); \
        return error;                                                                         \
    }                                                                                         \
    POLYGPU_OF_ANY cudaMemcpyToSymbol##Async(POLYGPU_SYMBOL, const void* from, size_t bytes, size_t offset POLYGPU_OR(0), cudaMemcpyKind kind POLYGPU_OR(cudaMemcpyHostToDevice) __VA_ARGS__) { \
        void* to;                                                                             \
        cudaError_t error = polygpu_within(&to, polygpu_symbol(symbol), offset, bytes); \
        return error ? error : polygpu_cudart_copy(polygpu_rows(to, bytes), polygpu_rows(from, bytes), bytes, 1, kind, POLYGPU_ON, waits); \
    }                                                                                         \
    POLYGPU_OF_ANY cudaMemcpyFromSymbol##Async(void* to, POLYGPU_SYMBOL, size_t bytes, size_t offset POLYGPU_OR(0), cudaMemcpyKind kind POLYGPU_OR(cudaMemcpyDeviceToHost) __VA_ARGS__) { \
        void* from;                                                                           \
        cudaError_t error = polygpu_within(&from, polygpu_symbol(symbol), offset, bytes); \
        return error ? error : polygpu_cudart_copy(polygpu_rows(to, bytes), polygpu_rows(from, bytes), bytes, 1, kind, POLYGPU_ON, waits); \
    }

#define POLYGPU_ON polygpu_stream(0)
POLYGPU_TRANSFERS(, 1, )
#undef POLYGPU_ON
#define POLYGPU_ON POLYGPU_STREAM
POLYGPU_TRANSFERS(Async, 0, , cudaStream_t stream POLYGPU_OR(0))

POLYGPU_OF_ANY cudaGetSymbolAddress(void** address, POLYGPU_SYMBOL) {
    size_t size;
    return polygpu_cudart_symbol(address, &size, polygpu_symbol(symbol));
}

POLYGPU_OF_ANY cudaGetSymbolSize(size_t* size, POLYGPU_SYMBOL) {
    void* address;
    return polygpu_cudart_symbol(&address, size, polygpu_symbol(symbol));
}

#undef POLYGPU_OF_ANY
#undef POLYGPU_TYPED
#undef POLYGPU_SYMBOL
#undef POLYGPU_ALLOCATOR
#undef POLYGPU_BARE
#undef POLYGPU_TRANSFERS
#undef POLYGPU_ON
