// Streams, events and graphs.

// What stream 0 means is a choice of each file's.
static inline cudaStream_t polygpu_stream(cudaStream_t stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    return stream ? stream : cudaStreamPerThread;
#else
    return stream;
#endif
}
#define POLYGPU_STREAM polygpu_stream(stream)

POLYGPU_API cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) { return polygpu_cudart_stream_create(stream, flags, priority); }
POLYGPU_API cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) { return polygpu_cudart_stream_create(stream, flags, 0); }
POLYGPU_API cudaStreamCreate(cudaStream_t* stream) { return polygpu_cudart_stream_create(stream, 0, 0); }
POLYGPU_API cudaStreamDestroy(cudaStream_t stream) { return polygpu_cudart_stream_destroy(stream); }
POLYGPU_API cudaStreamSynchronize(cudaStream_t stream) { return polygpu_cudart_stream_finish(POLYGPU_STREAM, 1); }
POLYGPU_API cudaStreamQuery(cudaStream_t stream) { return polygpu_cudart_stream_finish(POLYGPU_STREAM, 0); }
POLYGPU_API cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned POLYGPU_OR(0)) { return polygpu_cudart_stream_wait(POLYGPU_STREAM, event); }
POLYGPU_API cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) { return polygpu_cudart_stream_info(POLYGPU_STREAM, flags, NULL, NULL); }
POLYGPU_API cudaStreamGetPriority(cudaStream_t stream, int* priority) { return polygpu_cudart_stream_info(POLYGPU_STREAM, NULL, priority, NULL); }

// A hint, which changes no result.
POLYGPU_API cudaStreamSetAttribute(cudaStream_t, cudaStreamAttrID, const cudaStreamAttrValue*) { return cudaSuccess; }

POLYGPU_API cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    if (least) *least = 0;
    if (greatest) *greatest = -1;
    return cudaSuccess;
}

// The calling thread waits for the stream and makes the call, so that is ahead of the stream's later work.
POLYGPU_API cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
    cudaError_t error = function ? cudaStreamSynchronize(stream) : polygpu_cudart_fail(cudaErrorInvalidValue);
    return error ? error : (function(data), cudaSuccess);
}

POLYGPU_API cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data, unsigned) {
    if (!function) return polygpu_cudart_fail(cudaErrorInvalidValue);
    cudaError_t error = cudaStreamSynchronize(stream);
    return function(stream, error, data), error;
}

#ifdef __cplusplus
POLYGPU_API cudaEventCreate(cudaEvent_t* event, unsigned flags) { return polygpu_cudart_event_create(event, flags); }
#endif
POLYGPU_API cudaEventCreate(cudaEvent_t* event) { return polygpu_cudart_event_create(event, 0); }
POLYGPU_API cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) { return polygpu_cudart_event_create(event, flags); }
POLYGPU_API cudaEventDestroy(cudaEvent_t event) { return polygpu_cudart_event_destroy(event); }
POLYGPU_API cudaEventRecord(cudaEvent_t event, cudaStream_t stream POLYGPU_OR(0)) { return polygpu_cudart_event_record(event, POLYGPU_STREAM); }
POLYGPU_API cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream POLYGPU_OR(0), unsigned POLYGPU_OR(0)) { return cudaEventRecord(event, stream); }
POLYGPU_API cudaEventSynchronize(cudaEvent_t event) { return polygpu_cudart_event_finish(event, 1); }
POLYGPU_API cudaEventQuery(cudaEvent_t event) { return polygpu_cudart_event_finish(event, 0); }
POLYGPU_API cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) { return polygpu_cudart_event_elapsed(milliseconds, start, end); }

POLYGPU_API cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) { return polygpu_cudart_capture_begin(POLYGPU_STREAM); }
POLYGPU_API cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) { return polygpu_cudart_capture_end(POLYGPU_STREAM, graph); }
POLYGPU_API cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) { return polygpu_cudart_stream_info(POLYGPU_STREAM, NULL, NULL, status); }
POLYGPU_API cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long POLYGPU_OR(0)) { return polygpu_cudart_graph_instantiate(executable, graph); }
#ifdef __cplusplus
POLYGPU_API cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, cudaGraphNode_t*, char*, size_t) { return cudaGraphInstantiate(executable, graph); }
#endif
POLYGPU_API cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long POLYGPU_OR(0)) { return polygpu_cudart_graph_instantiate(executable, graph); }
POLYGPU_API cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) { return polygpu_cudart_executable_launch(executable, POLYGPU_STREAM); }
POLYGPU_API cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
POLYGPU_API cudaGraphDestroy(cudaGraph_t graph) { return polygpu_cudart_graph_destroy(graph); }
POLYGPU_API cudaGraphExecDestroy(cudaGraphExec_t executable) { return polygpu_cudart_executable_destroy(executable); }

// Nodes can be counted, and have no handles.
POLYGPU_API cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
    return nodes ? polygpu_cudart_fail(cudaErrorNotSupported) : polygpu_cudart_graph_nodes(graph, count);
}
