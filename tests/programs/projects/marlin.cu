// mistral.rs: 4-bit weights are packed for Marlin, which multiplies by them.
#include <numeric>

#include "arrays.h"

extern "C" void gptq_marlin_repack(void* weights, void* order, void* out, int k, int n, int bits, int64_t stream);
extern "C" void marlin_gptq_4bit_f16(const void* a, const void* b, void* scales, void* zeros, void* c, int m, int k, int n, void* locks,
                                     int group, int64_t stream);

void multiply(int m) {
    const int k = 256, n = 128, group = 128;
    auto a = random_values<half>(m * k), scales = random_values<half>(k / group * n), shuffled = scales;
    // Marlin takes each 64 scales transposed, as 8 × 8.
    for (size_t i = 0; i < scales.size(); i++) shuffled[i] = scales[i / 64 * 64 + i % 8 * 8 + i % 64 / 8];
    std::vector<uint32_t> words(k / 8 * n), order(k);
    std::iota(order.begin(), order.end(), 0);
    std::vector<double> expected(m * n);
    for (int row = 0; row < k; row++) {
        for (int column = 0; column < n; column++) {
            const int weight = random_below(16);
            words[row / 8 * n + column] |= uint32_t(weight) << row % 8 * 4;
            for (int i = 0; i < m; i++) expected[i * n + column] += float(a[i * k + row]) * (weight - 8) * float(scales[row / group * n + column]);
        }
    }
    uint32_t* packed = device_array<uint32_t>(words.size());
    half* c = device_array<half>(m * n);
    gptq_marlin_repack(upload(words), upload(order), packed, k, n, 4, 0);
    marlin_gptq_4bit_f16(upload(a), packed, upload(shuffled), nullptr, c, m, k, n, device_array<int>(n), group, 0);
    expect_close(c, expected, 3e-3);
}

int main() {
    // Marlin has other kernels for more than 16 rows, which use more shared memory. With 33 to 48
    // rows of this width, the one that it picks for an H200 overruns the 96 KiB that it asks for.
    multiply(5);
    multiply(20);
    puts("ok");
}
