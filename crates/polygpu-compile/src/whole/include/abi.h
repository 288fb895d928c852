// The functions of the crate polygpu-cudart, which says what each does.

typedef struct polygpu_cudart_parameter {
    unsigned kind, size;
} polygpu_cudart_parameter;

typedef struct polygpu_cudart_kernel {
    const void *file, *stub;
    const char* (*record)();
    const polygpu_cudart_parameter* parameters;
    size_t count;
} polygpu_cudart_kernel;

typedef struct polygpu_cudart_shape {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
    unsigned cluster[3];
    polygpu_bool is_cooperative, is_dependent;
} polygpu_cudart_shape;

typedef struct polygpu_cudart_rows { const void* start; size_t pitch; } polygpu_cudart_rows;

#ifdef __cplusplus
extern "C" {
#endif
cudaError_t polygpu_cudart_last_error(polygpu_bool clears);
cudaError_t polygpu_cudart_fail(cudaError_t);

cudaError_t polygpu_cudart_device_count(int*);
cudaError_t polygpu_cudart_device(int*);
cudaError_t polygpu_cudart_set_device(int);
cudaError_t polygpu_cudart_attribute(int*, int attribute, int device);
cudaError_t polygpu_cudart_identity(char (*name)[256], cudaUUID_t*, size_t* bytes, int device);
cudaError_t polygpu_cudart_synchronize();
cudaError_t polygpu_cudart_reset();
cudaError_t polygpu_cudart_limit(size_t*, int limit);
cudaError_t polygpu_cudart_set_limit(int limit, size_t);
cudaError_t polygpu_cudart_can_access(int*, int device, int peer);
cudaError_t polygpu_cudart_peer_access(int peer, polygpu_bool enables);

cudaError_t polygpu_cudart_alloc(void**, size_t, cudaMemoryType);
cudaError_t polygpu_cudart_free(void*);
cudaError_t polygpu_cudart_alloc_on(void**, size_t, cudaStream_t);
cudaError_t polygpu_cudart_free_on(void*, cudaStream_t);
cudaError_t polygpu_cudart_pin(void*, size_t);
cudaError_t polygpu_cudart_unpin(void*);
cudaError_t polygpu_cudart_memory_info(size_t* free, size_t* total);
cudaError_t polygpu_cudart_pointer_info(cudaPointerAttributes*, const void*);
cudaError_t polygpu_cudart_copy(polygpu_cudart_rows to, polygpu_cudart_rows from, size_t width, size_t rows, cudaMemcpyKind, cudaStream_t, polygpu_bool waits);
cudaError_t polygpu_cudart_fill(polygpu_cudart_rows to, int value, size_t width, size_t rows, cudaStream_t, polygpu_bool waits);

cudaError_t polygpu_cudart_stream_create(cudaStream_t*, unsigned flags, int priority);
cudaError_t polygpu_cudart_stream_destroy(cudaStream_t);
cudaError_t polygpu_cudart_stream_info(cudaStream_t, unsigned* flags, int* priority, cudaStreamCaptureStatus*);
cudaError_t polygpu_cudart_stream_finish(cudaStream_t, polygpu_bool waits);
cudaError_t polygpu_cudart_stream_wait(cudaStream_t, cudaEvent_t);
cudaError_t polygpu_cudart_event_create(cudaEvent_t*, unsigned flags);
cudaError_t polygpu_cudart_event_destroy(cudaEvent_t);
cudaError_t polygpu_cudart_event_record(cudaEvent_t, cudaStream_t);
cudaError_t polygpu_cudart_event_finish(cudaEvent_t, polygpu_bool waits);
cudaError_t polygpu_cudart_event_elapsed(float*, cudaEvent_t start, cudaEvent_t end);

cudaError_t polygpu_cudart_capture_begin(cudaStream_t);
cudaError_t polygpu_cudart_capture_end(cudaStream_t, cudaGraph_t*);
cudaError_t polygpu_cudart_graph_nodes(cudaGraph_t, size_t*);
cudaError_t polygpu_cudart_graph_instantiate(cudaGraphExec_t*, cudaGraph_t);
cudaError_t polygpu_cudart_graph_destroy(cudaGraph_t);
cudaError_t polygpu_cudart_executable_launch(cudaGraphExec_t, cudaStream_t);
cudaError_t polygpu_cudart_executable_destroy(cudaGraphExec_t);

void polygpu_cudart_register_kernel(const polygpu_cudart_kernel*);
void polygpu_cudart_register_variable(const void* file, const void* shadow, const char* name);
void* polygpu_cudart_register_managed(const void* file, const void* initial, size_t, const char* pointer);
cudaError_t polygpu_cudart_symbol(void** address, size_t* size, const void* shadow);
cudaError_t polygpu_cudart_launch(const void* stub, const polygpu_cudart_kernel*, const polygpu_cudart_shape*, void** arguments);
cudaError_t polygpu_cudart_kernel_attributes(cudaFuncAttributes*, const void* stub);
cudaError_t polygpu_cudart_kernel_set_attribute(const void* stub, int attribute, int value);
cudaError_t polygpu_cudart_occupancy(int* blocks, const void* stub, int threads, size_t shared_bytes);
#ifdef __cplusplus
}
#endif
