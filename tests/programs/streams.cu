// The order of streams, events and graphs.
#include <thread>

#include "check.h"

// Appends a digit, after long enough that work which fails to wait for it gets ahead.
__global__ void append(int* number, int digit, int delay) {
    volatile int* seen = number;
    int before = *seen;
    for (int i = 0; i < delay; i++) before |= *seen & 0;
    *number = before * 10 + digit;
}

int main(int count, char** arguments) {
    const int slow = count > 1 ? atoi(arguments[1]) : 200000;
    int* x = device_array<int>(1);
    cudaStream_t first, second, apart;
    OK(cudaStreamCreate(&first));
    OK(cudaStreamCreate(&second));
    OK(cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking));

    // The default stream waits for the blocking ones, also for one that is gone, and they wait for it.
    append<<<1, 1, 0, first>>>(x, 1, slow);
    append<<<1, 1>>>(x, 2, slow);
    append<<<1, 1, 0, second>>>(x, 3, slow);
    OK(cudaStreamDestroy(second));
    append<<<1, 1>>>(x, 4, 0);
    std::thread([=] { append<<<1, 1, 0, cudaStreamPerThread>>>(x, 5, slow); }).join();
    EXPECT(fetch(x) == 12345);

    cudaEvent_t start, end, untimed;
    float milliseconds;
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    OK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    OK(cudaEventQuery(start));
    OK(cudaEventRecord(start, first));
    append<<<1, 1, 0, first>>>(x, 6, slow);
    OK(cudaEventRecord(untimed, first));
    OK(cudaStreamWaitEvent(apart, untimed));
    append<<<1, 1, 0, apart>>>(x, 7, 0);
    OK(cudaEventRecord(end, apart));
    while (cudaEventQuery(end) == cudaErrorNotReady) std::this_thread::yield();
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    EXPECT(milliseconds > 0 && fetch(x) == 1234567);
    FAILS(cudaErrorInvalidResourceHandle, cudaEventElapsedTime(&milliseconds, start, untimed));

    // Memory that is freed in a stream's order is not given to another while that still uses it.
    int *scratch, *other, *pinned;
    OK(cudaMallocHost(&pinned, 8));
    OK(cudaMallocAsync(&scratch, 4, apart));
    OK(cudaMemsetAsync(scratch, 0, 4, apart));
    append<<<1, 1, 0, apart>>>(scratch, 8, slow);
    OK(cudaMemcpyAsync(pinned, scratch, 4, cudaMemcpyDeviceToHost, apart));
    OK(cudaFreeAsync(scratch, apart));
    OK(cudaMallocAsync(&other, 4, first));
    OK(cudaMemsetAsync(other, 1, 4, first));
    OK(cudaLaunchHostFunc(apart, [](void* both) { ((int*)both)[1] = ((int*)both)[0]; }, pinned));
    OK(cudaStreamSynchronize(apart));
    EXPECT(pinned[1] == 8);

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCaptureStatus status;
    OK(cudaMemset(x, 0, 4));
    OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    append<<<1, 1, 0, first>>>(x, 1, slow);
    OK(cudaEventRecord(untimed, first));
    OK(cudaStreamWaitEvent(apart, untimed));
    append<<<1, 1, 0, apart>>>(x, 2, slow);
    OK(cudaStreamIsCapturing(apart, &status));
    OK(cudaEventRecord(untimed, apart));
    OK(cudaStreamWaitEvent(first, untimed));
    append<<<1, 1, 0, first>>>(x, 3, 0);
    OK(cudaStreamEndCapture(first, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    EXPECT(status == cudaStreamCaptureStatusActive && fetch(x) == 0);
    for (int round = 0; round < 2; round++) OK(cudaGraphLaunch(executable, first));
    EXPECT(fetch(x) == 123123);
    OK(cudaGraphExecDestroy(executable));
    OK(cudaDeviceReset());
    puts("ok");
}
