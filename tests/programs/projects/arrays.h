// Each program here is built with another project's files, calls their launchers, and compares the
// result with one that it computes itself.
#pragma once
#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "../check.h"

inline int random_below(int limit) {
    static std::mt19937 generator(7);
    return generator() % limit;
}

// Multiples of 1/16 from -1 to 1, which are exact in every format.
template <class T> std::vector<T> random_values(size_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = T((random_below(33) - 16) / 16.0f);
    return values;
}

template <class T> T* upload(const std::vector<T>& values) {
    T* start = device_array<T>(values.size());
    OK(cudaMemcpy(start, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return start;
}

// Each element is within `tolerance` of the largest that is expected.
template <class T> void expect_close(const T* result, const std::vector<double>& expected, double tolerance) {
    std::vector<T> values(expected.size());
    OK(cudaGetLastError());
    OK(cudaMemcpy(values.data(), result, values.size() * sizeof(T), cudaMemcpyDeviceToHost));
    double largest = 0;
    for (double value : expected) largest = std::max(largest, std::abs(value));
    EXPECT(largest > 0.1);
    for (size_t i = 0; i < values.size(); i++) {
        if (std::abs(float(values[i]) - expected[i]) <= tolerance * largest) continue;
        fprintf(stderr, "element %zu is %g, and not %g\n", i, float(values[i]), expected[i]);
        exit(2);
    }
}

// ggml's 8-bit format: a scale for each 32 values.
struct Q8 { half scale; int8_t values[32]; };

inline std::vector<Q8> random_q8(size_t count) {
    std::vector<Q8> blocks(count / 32);
    for (Q8& block : blocks) {
        block.scale = (1 + random_below(4)) / 256.0f;
        for (int8_t& value : block.values) value = random_below(255) - 127;
    }
    return blocks;
}

inline double value_at(const std::vector<Q8>& blocks, size_t index) {
    return float(blocks[index / 32].scale) * blocks[index / 32].values[index % 32];
}
