// candle: each token goes to two of four experts, whose weights are halves or quantized.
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
    auto halves = random_values<half>(count * n * k);
    auto quantized = random_q8(count * n * k);
    std::vector<double> with_halves(m * n), with_quantized(m * n);
    for (int i = 0; i < m * n; i++) {
        for (int j = 0; j < k; j++) {
            const int weight = (chosen[i / n] * n + i % n) * k + j;
            with_halves[i] += x[i / n / top * k + j] * float(halves[weight]);
            with_quantized[i] += x[i / n / top * k + j] * value_at(quantized, weight);
        }
    }

    for (bool is_prefill : {true, false}) {
        half* out = device_array<half>(m * n);
        moe_gemm_wmma(upload(std::vector<half>(x.begin(), x.end())), upload(halves), upload(pairs), upload(experts), nullptr, out,
                      device_array<int32_t>(count), device_array<int32_t>(count + 1), count, top, m, n, k, 0, is_prefill, 0);
        expect_close(out, with_halves, 2e-3);
    }
    float* out = device_array<float>(m * n);
    moe_gemm_gguf(upload(x), upload(quantized), upload(pairs), upload(experts), nullptr, out, count, top, m, n, k, 0, 0);
    expect_close(out, with_quantized, 1e-2);
    puts("ok");
}
