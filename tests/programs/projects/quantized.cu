// candle: activations are quantized, and multiplied by 8-bit weights on the matrix units.
#include "arrays.h"

extern "C" void launch_mmq_quantize_q8_1_D4(const void* x, const int32_t*, void* y, int type, int64_t k, int64_t stride, int64_t, int64_t,
                                            int64_t padded_k, int64_t rows, int64_t, int64_t, void* stream);
extern "C" void launch_mmq_gguf_q8_0(void* scratch, const void* weights, const void* y, void* out, int64_t k, int64_t n, int64_t m,
                                     int64_t blocks_in_a_row, int64_t out_stride, int capability, int multiprocessors, int64_t shared_bytes,
                                     int warp_size, void* stream);

int main() {
    const int m = 7, k = 512, n = 128;
    auto weights = random_q8(n * k);
    auto x = random_values<float>(m * k);
    std::vector<double> expected(m * n);
    for (int i = 0; i < m * n; i++)
        for (int j = 0; j < k; j++) expected[i] += x[i / n * k + j] * value_at(weights, i % n * k + j);

    cudaDeviceProp device;
    OK(cudaGetDeviceProperties(&device, 0));
    // 128 values take 144 bytes, and the kernel reads whole tiles.
    char* quantized = device_array<char>((m * k / 128 + 128) * 144);
    float *out = device_array<float>(m * n), *scratch = device_array<float>(device.multiProcessorCount * 128 * 128);
    launch_mmq_quantize_q8_1_D4(upload(x), nullptr, quantized, 8, k, k, 0, 0, k, m, 1, 1, nullptr);
    launch_mmq_gguf_q8_0(scratch, upload(weights), quantized, out, k, n, m, k / 32, n, device.major * 100 + device.minor * 10,
                         device.multiProcessorCount, device.sharedMemPerBlockOptin, device.warpSize, nullptr);
    expect_close(out, expected, 1e-2);
    puts("ok");
}
