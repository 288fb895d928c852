// Each program here checks its own results, and prints `ok` at its end.
#pragma once
#include <cstdio>
#include <cstdlib>

#define EXPECT(...)                                                                           \
    do {                                                                                      \
        if (!(__VA_ARGS__)) {                                                                 \
            fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #__VA_ARGS__);       \
            exit(2);                                                                          \
        }                                                                                     \
    } while (0)
#define OK(...) EXPECT((__VA_ARGS__) == cudaSuccess)
// The call fails with `error`, which is then the last error, once.
#define FAILS(error, ...) EXPECT((__VA_ARGS__) == error && cudaGetLastError() == error && cudaGetLastError() == cudaSuccess)

template <class T> T* device_array(size_t count) {
    T* start;
    OK(cudaMalloc(&start, count * sizeof(T)));
    OK(cudaMemset(start, 0, count * sizeof(T)));
    return start;
}

template <class T> T fetch(const T* address) {
    T value;
    OK(cudaGetLastError());
    OK(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}
