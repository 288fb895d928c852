// candle: each token goes to two of four experts, whose weights are 16-bit floats or quantized.
#include <cuda_bf16.h>

#include <algorithm>
#include <numeric>

#include "arrays.h"

extern "C" void moe_gemm_wmma(const void* x, const void* weights, const int32_t* pairs, const int32_t* experts, const float*, void* out,
                              int32_t* counts, int32_t* offsets, int expert_count, int top, int m, int n, int k, int type, bool is_prefill,
                              cudaStream_t);
extern "C" void moe_gemm_gguf(const float* x, const void* weights, const int32_t* pairs, const int32_t* experts, const float*, float* out,
                              int expert_count, int top, int m, int n, int k, int type, cudaStream_t);

int main() {
    const int count = 4, top = 2, m = 5 * top, n = 32, k = 256;
    // The pairs of a token and a choice, in the order of their experts.
    std::vector<int32_t> chosen(m), pairs(m);
    for (int32_t& expert : chosen) expert = random_below(count);
    std::iota(pairs.begin(), pairs.end(), 0);
    std::stable_sort(pairs.begin(), pairs.end(), [&](int a, int b) { return chosen[a] < chosen[b]; });
    std::vector<int32_t> experts = chosen;
    std::sort(experts.begin(), experts.end());

    auto x = random_values<float>(m / top * k);
    auto floats = random_values<nv_bfloat16>(count * n * k);
    auto quantized = random_q8(count * n * k);
    std::vector<double> with_floats(m * n), with_quantized(m * n);
    for (int i = 0; i < m * n; i++) {
        for (int j = 0; j < k; j++) {
            const int weight = (chosen[i / n] * n + i % n) * k + j;
            with_floats[i] += x[i / n / top * k + j] * float(floats[weight]);
            with_quantized[i] += x[i / n / top * k + j] * value_at(quantized, weight);
        }
    }

    // Not with `half`: candle's kernel converts that result's bits as if they were an integer.
    for (bool is_prefill : {true, false}) {
        nv_bfloat16* out = device_array<nv_bfloat16>(m * n);
        moe_gemm_wmma(upload(std::vector<nv_bfloat16>(x.begin(), x.end())), upload(floats), upload(pairs), upload(experts), nullptr, out,
                      device_array<int32_t>(count), device_array<int32_t>(count + 1), count, top, m, n, k, 1, is_prefill, 0);
        expect_close(out, with_floats, 5e-3);
    }
    float* out = device_array<float>(m * n);
    moe_gemm_gguf(upload(x), upload(quantized), upload(pairs), upload(experts), nullptr, out, count, top, m, n, k, 0, 0);
    expect_close(out, with_quantized, 1e-2);
    puts("ok");
}
