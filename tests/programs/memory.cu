// Memory of each kind, copies, fills and variables.
#include <thrust/device_ptr.h>
#include <thrust/execution_policy.h>
#include <thrust/scan.h>

#include <numeric>
#include <vector>

#include "check.h"

namespace model { __constant__ int weights[4] = {1, 2, 3, 4}; }
static __device__ int calls;
namespace { __device__ int* table[1]; }
__device__ const int fixed[2] = {8, 9};
__managed__ int total = 100;

__device__ int twice(int x) { return 2 * x; }
typedef int (*Operation)(int);
__device__ Operation operation = twice;

__global__ void weigh(int* x) { x[threadIdx.x] *= model::weights[threadIdx.x]; atomicAdd(&calls, 1); }
__global__ void through_the_table(Operation apply) { total += apply(table[0][3]) + calls; }
template <class T> __global__ void add(T* x, T total) { x[threadIdx.x] += total; }

void variables() {
    int *x = device_array<int>(4), two[] = {10, 20}, count;
    add<<<1, 4>>>(x, 1);
    OK(cudaMemcpyToSymbol(model::weights, two, sizeof two, 2 * sizeof(int)));
    weigh<<<1, 4>>>(x);
    OK(cudaMemcpyFromSymbol(&count, calls, sizeof count));
    EXPECT(fetch(x + 1) == 2 && fetch(x + 3) == 20 && count == 4);

    Operation on_device;
    OK(cudaMemcpyFromSymbol(&on_device, operation, sizeof on_device));
    OK(cudaMemcpyToSymbol(table, &x, sizeof x));
    total++;
    through_the_table<<<1, 1>>>(on_device);
    OK(cudaDeviceSynchronize());
    EXPECT(total == 145);

    void* address;
    size_t size;
    OK(cudaGetSymbolAddress(&address, fixed));
    OK(cudaGetSymbolSize(&size, model::weights));
    EXPECT(fetch((int*)address + 1) == 9 && size == 16);
    FAILS(cudaErrorInvalidValue, cudaMemcpyToSymbol(calls, two, sizeof two));
    FAILS(cudaErrorInvalidSymbol, cudaMemcpyToSymbol(count, two, 4));
}

void kinds() {
    int *pinned, *managed, *mapped, *x = device_array<int>(4);
    OK(cudaMallocHost(&pinned, 16));
    OK(cudaMallocManaged(&managed, 16));
    std::iota(pinned, pinned + 4, 1);
    OK(cudaHostGetDevicePointer(&mapped, pinned, 0));
    add<<<1, 4>>>(mapped, 10);
    OK(cudaMemcpy(x, pinned, 16, cudaMemcpyDefault));
    OK(cudaMemcpy(managed, x, 16, cudaMemcpyDefault));
    add<<<1, 4>>>(managed, 100);
    OK(cudaMemcpy(pinned, managed, 16, cudaMemcpyDefault));
    EXPECT(pinned[3] == 114 && managed[0] == 111);

    std::vector<int> own(1 << 16);
    OK(cudaHostRegister(own.data(), own.size() * 4, 0));
    FAILS(cudaErrorHostMemoryAlreadyRegistered, cudaHostRegister(own.data(), 4096, 0));
    OK(cudaMemcpyAsync(own.data() + 9, x, 16, cudaMemcpyDeviceToHost));
    OK(cudaStreamSynchronize(0));
    OK(cudaHostUnregister(own.data()));
    EXPECT(own[10] == 12);

    cudaPointerAttributes found[3];
    OK(cudaPointerGetAttributes(found, x + 1));
    OK(cudaPointerGetAttributes(found + 1, pinned));
    OK(cudaPointerGetAttributes(found + 2, own.data()));
    EXPECT(found[0].type == cudaMemoryTypeDevice && found[1].type == cudaMemoryTypeHost && found[2].type == cudaMemoryTypeUnregistered);

    FAILS(cudaErrorInvalidValue, cudaFree(x + 1));
    OK(cudaFree(x));
    OK(cudaFree(managed));
    OK(cudaFreeHost(pinned));
    OK(cudaFree(nullptr));
    FAILS(cudaErrorInvalidValue, cudaFree(x));
    FAILS(cudaErrorMemoryAllocation, cudaMalloc(&x, size_t(1) << 50));
    FAILS(cudaErrorInvalidDevice, cudaSetDevice(99));
}

void rectangles() {
    unsigned char source[3][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}, {9, 10, 11, 12}}, result[3][5] = {}, *grid;
    size_t pitch;
    OK(cudaMallocPitch(&grid, &pitch, 3, 3));
    OK(cudaMemcpy2D(grid, pitch, source, 4, 3, 3, cudaMemcpyHostToDevice));
    OK(cudaMemset2D(grid + pitch + 1, pitch, 77, 1, 2));
    OK(cudaMemcpy2D(result, 5, grid, pitch, 3, 3, cudaMemcpyDeviceToHost));
    const unsigned char expected[3][5] = {{1, 2, 3}, {5, 77, 7}, {9, 77, 11}};
    EXPECT(memcmp(result, expected, sizeof result) == 0);
    FAILS(cudaErrorInvalidPitchValue, cudaMemcpy2D(grid, 2, source, 4, 3, 3, cudaMemcpyHostToDevice));
    FAILS(cudaErrorInvalidValue, cudaMemset(grid + 1, 0, size_t(1) << 30));
}

__global__ void create(int** slot) { *slot = new int[2]{4, 5}; }
__global__ void destroy(int** slot, int* out) { *out = (*slot)[1], delete[] *slot; }

void heap() {
    int **slot = device_array<int*>(1), *x = device_array<int>(1);
    create<<<1, 1>>>(slot);
    destroy<<<1, 1>>>(slot, x);
    EXPECT(fetch(x) == 5);
}

void prefix_sums() {
    int* x = device_array<int>(4);
    add<<<1, 4>>>(x, 2);
    thrust::inclusive_scan(thrust::cuda::par.on(0), x, x + 4, x);
    thrust::device_ptr<int> start(x);
    thrust::exclusive_scan(start, start + 4, start, 100);
    EXPECT(fetch(x) == 100 && fetch(x + 3) == 112);
}

int main() {
    heap();
    prefix_sums();
    variables();
    kinds();
    rectangles();
    puts("ok");
}
