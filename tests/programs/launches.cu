// Every way to name and launch a kernel.
#include <cub/cub.cuh>
#include <cuda_fp16.h>

#include <cstdint>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "check.h"
using namespace std;

// Host code whose names device code also has.
vector<int> out;
const string value = "host";
static map<string, int> scale() { return {}; }

struct Affine {
    int factor, offset;
    Affine(const vector<int>& both) : factor(both[0]), offset(both[1]) {}
    string describe() const { return to_string(factor); }
    __device__ int operator()(int x) const;
};
__device__ int Affine::operator()(int x) const { return x * factor + offset; }

struct Negate { template <class T> __device__ auto operator()(T x) const { return -x; } };

__host__ __device__ inline int side() {
#ifdef __CUDA_ARCH__
    return __CUDA_ARCH__;
#else
    return 0;
#endif
}

__global__ void set(int* out, int value = 7);
__global__ void set(int* out, int value) { *out = value; }
__global__ void set(int* out, float scale, int) { *out = scale * 2; }
static __global__ void __launch_bounds__(64) architecture(int* __restrict__ out) { *out = side(); }

namespace ops {
enum class Mode { add, subtract };
namespace { struct Twice { __device__ int operator()(int x) const { return 2 * x; } }; }
template <class F> __global__ void apply(int* out, F function) { *out = function(*out); }

template <typename T, Mode How, int Count = 1, typename = enable_if_t<(Count > 0)>>
__global__ void combine(T* __restrict__ out, T step) {
#pragma unroll
    for (int i = 0; i < Count; i++) *out = How == Mode::add ? T(*out + step) : T(*out - step);
}
}

template <class T> struct Tag;
template <> struct Tag<int64_t> { static constexpr int value = 64; };
template <> struct Tag<string> { static constexpr int value = 0; };
template <class T> __global__ void tag(int* out) { *out = Tag<T>::value; }
template <> __global__ void tag<half>(int* out) { *out = 16; }
// nvcc needs no `template` ahead of `times`.
template <class T> struct Scale { template <int By> __device__ static T times(T x) { return x * By; } };
template <class T> __global__ void triple(T* out) { *out = Scale<T>::times<3>(*out); }
template <class... Terms> __global__ void sum(int* out, Terms... terms) { *out = (terms + ...); }

#define DEFINE(name, number)                                                                  \
    __global__ void name##_kernel(int* out) { *out = number; }                                \
    extern "C" void name(int* out) { name##_kernel<<<1, 1>>>(out); }
DEFINE(eleven, 11)

constexpr int hidden = 100;

template <class T, int Bias> void add_with_a_lambda(int* to, const T* from, T factor) {
    using Wide = double;
    constexpr int extra = Bias + 1;
    for (int round = 1; round < 2; round++) {
        T* unused = nullptr;
        ops::apply<<<1, 1>>>(to, [=] __device__(int x) { return int(x + Wide(*from) * factor + extra + round); });
    }
}

struct Offsets { int offsets[2] = {10, 20}; };
template <class T> class Stepper : Offsets {
    using Wide = long;
    static constexpr int twice = 2;
    T hidden = 3;
    vector<T> history;

public:
    void step(int* to) { ops::apply<<<1, 1>>>(to, [=, *this] __device__(T x) { return Wide(x) * twice + hidden + this->offsets[1]; }); }
    void reset(int* to);
};
template <class T> void Stepper<T>::reset(int* to) { ops::apply<<<1, 1>>>(to, [=, *this] __device__(T) { T history = hidden; return history; }); }

namespace with_cub {
using namespace cub;
__global__ void count(int* out) {
    __shared__ WarpReduce<int>::TempStorage storage;
    int sum = WarpReduce<int>(storage).Sum(1);
    if (threadIdx.x == 0) *out = sum;
}
}

__global__ void by_reference(int& out, const int& step, const clock_t more) { out += step + more; }

int main() {
    int* x = device_array<int>(1);
    ::set<<<1, 1>>>(x);
    EXPECT(fetch(x) == 7);
    if (x) ::set<<<dim3(1, 1), 1, 0, 0>>>(x, 1.5f, 0); else ::set<<<1, 1>>>(x);
    EXPECT(fetch(x) == 3);
    eleven(x);
    EXPECT(fetch(x) == 11);

    cudaDeviceProp device;
    OK(cudaGetDeviceProperties(&device, 0));
    architecture<<<1, 64>>>(x);
    EXPECT(fetch(x) == device.major * 100 + device.minor * 10 && side() == 0);

    void (*table[])(int*) = {tag<int64_t>, tag<half>};
    table[0]<<<1, 1>>>(x);
    EXPECT(fetch(x) == 64);
    (*table[1])<<<1, 1>>>(x);
    EXPECT(fetch(x) == 16);
    triple<<<1, 1>>>(x);
    EXPECT(fetch(x) == 48);
    sum<<<1, 1>>>(x, 1, 2L, 'a');
    EXPECT(fetch(x) == 100);

    ops::apply<<<1, 1>>>(x, Affine({2, 1}));
    ops::apply<<<1, 1>>>(x, ops::Twice());
    ops::apply<<<1, 1>>>(x, Negate());
    EXPECT(fetch(x) == -402);

    half* h = device_array<half>(1);
    ops::combine<half, ops::Mode::subtract, 3><<<1, 1>>>(h, __float2half(0.5f));
    EXPECT(__half2float(fetch(h)) == -1.5f);

    int five = 5;
    void* arguments[] = {&x, &five};
    OK(cudaLaunchKernel((void*)ops::combine<int, ops::Mode::add>, 1, 1, arguments));
    EXPECT(fetch(x) == -397);
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    cudaLaunchConfig_t config = {1, 1, 0, 0, &early, 1};
    OK(cudaLaunchKernelEx(&config, ops::combine<int, ops::Mode::add>, x, 397.9));
    EXPECT(fetch(x) == 0);

    float* factor = device_array<float>(1);
    ops::combine<float, ops::Mode::add><<<1, 1>>>(factor, 2.5f);
    add_with_a_lambda<float, 10>(x, factor, 4);
    EXPECT(fetch(x) == 22);
    if (int hidden = 3) ops::apply<<<1, 1>>>(x, [=] __device__(int) { return hidden; });
    EXPECT(fetch(x) == 3);
    int other, hidden;
    other = hidden = 4;
    ops::apply<<<1, 1>>>(x, [=] __device__(int) { return hidden + other; });
    EXPECT(fetch(x) == 8);

    with_cub::count<<<1, 32>>>(x);
    EXPECT(fetch(x) == 32);

    Stepper<int> stepper;
    stepper.reset(x);
    stepper.step(x);
    EXPECT(fetch(x) == 29);
    const short square[2][2] = {{1, 2}, {3, 4}};
    ops::apply<<<1, 1>>>(x, [=] __device__(int) { return square[1][0]; });
    by_reference<<<1, 1>>>(*x, *x, 2);
    EXPECT(fetch(x) == 8);

    cudaFuncAttributes attributes;
    int blocks, grid, block;
    OK(cudaFuncGetAttributes(&attributes, architecture));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, architecture, 64, 0));
    OK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, architecture));
    EXPECT(attributes.maxThreadsPerBlock == 64 && blocks > 0 && grid > 0 && block > 0 && block <= 64);
    OK(cudaFuncSetAttribute(architecture, cudaFuncAttributeMaxDynamicSharedMemorySize, 1024));
    FAILS(cudaErrorInvalidValue, cudaFuncSetAttribute(architecture, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 30));

    architecture<<<0, 1>>>(x);
    EXPECT(cudaPeekAtLastError() != cudaSuccess && cudaGetLastError() != cudaSuccess);
    architecture<<<1, 4096>>>(x);
    EXPECT(cudaGetLastError() != cudaSuccess && fetch(x) == 8);
    cout << "ok" << endl;
}
