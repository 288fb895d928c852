// More dynamic shared memory than AMD's cards and the CPU have.
#include "check.h"

constexpr int blocks = 6, threads = 64;

namespace pool { extern __shared__ int words[]; }
namespace pool { extern __shared__ int words[]; }

template <class T> __device__ T* arena() {
    extern __shared__ __align__(16) unsigned char bytes[];
    return reinterpret_cast<T*>(bytes);
}

__device__ int load(const int* shared) {
    int value;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(value) : "r"((unsigned)__cvta_generic_to_shared(shared)) : "memory");
    return value;
}

// Each block fills all of it, and then its threads add up what others wrote, by every kind of name.
template <class T> __global__ void add_up(T* sums, int count) {
    using namespace pool;
    extern __shared__ T typed[];
    __shared__ int block;
    if (threadIdx.x == 0) block = blockIdx.y * gridDim.x + blockIdx.x;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += threads) i % 2 ? words[i] = i + block : typed[i] = i + block;
    __syncthreads();
    T sum = 0;
    for (int i = count - 1 - threadIdx.x; i >= 0; i -= threads) sum += load(arena<int>() + i) + pool::words[i] - load(&block);
    atomicAdd(sums + block, sum);
}
__global__ void add_up() {}

int main() {
    cudaDeviceProp device;
    OK(cudaGetDeviceProperties(&device, 0));
    // An old card of NVIDIA's has what it has.
    const int bytes = device.major < 8 ? device.sharedMemPerBlockOptin - 16 : 96 << 10, count = bytes / 4;
    void (*kernel)(unsigned*, int) = add_up<unsigned>;
    unsigned* sums = device_array<unsigned>(blocks);
    auto expect_rounds = [&](unsigned rounds, unsigned count) {
        for (unsigned block = 0; block < blocks; block++) EXPECT(fetch(sums + block) == rounds * count * (count - 1 + block));
        OK(cudaMemset(sums, 0, blocks * sizeof *sums));
    };

    OK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    int resident;
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, threads, bytes));
    EXPECT(resident > 0);
    kernel<<<dim3(3, 2), threads, bytes>>>(sums, count);
    expect_rounds(1, count);
    kernel<<<blocks, threads, 1024>>>(sums, 256);
    expect_rounds(1, 256);

    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    kernel<<<blocks, threads, bytes, stream>>>(sums, count);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphLaunch(executable, stream));
    expect_rounds(2, count);

    void (*empty)() = add_up;
    OK(cudaFuncSetAttribute(empty, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    empty<<<1, 1, bytes>>>();
    OK(cudaGetLastError());

    kernel<<<1, threads, 1 << 20>>>(sums, count);
    EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
    puts("ok");
}
