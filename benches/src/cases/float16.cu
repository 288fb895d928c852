// Arithmetic on 16-bit floats, with enough of it for each load that its instructions set the time.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern "C" __global__ void half2_kernel(const half2* x, half2* y, int rounds) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    const half2 a = x[i], one = __float2half2_rn(1);
    half2 sum = y[i];
    for (int round = 0; round < rounds; round++) {
        half2 gate = __h2div(sum, one + h2exp(-sum));
        sum = __hmax2(__hfma2(gate, a, __hmul2(sum, __hgt2(sum, a))), __hsub2(a, __habs2(sum)));
        float2 wide = __half22float2(sum);
        sum = __floats2half2_rn(wide.y * 0.5f, wide.x * 0.25f) * a + __shfl_xor_sync(POLYGPU_FULL_MASK, sum, 1) * a;
    }
    y[i] = sum;
}

extern "C" __global__ void bf16_kernel(const __nv_bfloat162* x, __nv_bfloat162* y, int rounds) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    const __nv_bfloat162 a = x[i];
    const __nv_bfloat16 one = 1.0f;
    __nv_bfloat162 sum = y[i];
    for (int round = 0; round < rounds; round++) {
        __nv_bfloat16 gate = sum.x / (one + hexp(-sum.x));
        __nv_bfloat16 scale = __float2bfloat16(rsqrtf(1 + __bfloat162float(sum.y) * __bfloat162float(sum.y)));
        sum = __hfma2(__halves2bfloat162(gate, sum.y < gate ? scale : __hmax(scale, a.y)), a, sum * a);
        sum = __hmin2(sum, __float22bfloat162_rn(make_float2(__high2float(sum) + 1, __low2float(sum) + 2)));
    }
    y[i] = sum;
}
