// <cuda_pipeline.h>: the primitives for copies from global to shared memory. From sm_80 on a copy runs
// beside the thread. Elsewhere it is complete at once.
#pragma once

#if POLYGPU_CUDA && __CUDA_ARCH__ >= 800
POLYGPU_YIELDING void __pipeline_memcpy_async(void* to, const void* from, size_t size, size_t zeros = 0) {
    unsigned shared = (unsigned)__cvta_generic_to_shared(to), wanted = unsigned(size - zeros);
#define POLYGPU_COPY(cache, bytes)                                                            \
    if (size == bytes) asm volatile("cp.async." #cache ".shared.global [%0], [%1], " #bytes ", %2;" :: "r"(shared), "l"(from), "r"(wanted) : "memory");
    POLYGPU_COPY(ca, 4) POLYGPU_COPY(ca, 8) POLYGPU_COPY(cg, 16)
#undef POLYGPU_COPY
}
POLYGPU_YIELDING void __pipeline_commit() { asm volatile("cp.async.commit_group;"); }
// The instruction takes a constant. To wait for more than was asked is right too.
POLYGPU_YIELDING void __pipeline_wait_prior(size_t pending) {
#define POLYGPU_WAIT(count) if (pending >= count) asm volatile("cp.async.wait_group " #count ";" ::: "memory"); else
    POLYGPU_WAIT(8) POLYGPU_WAIT(7) POLYGPU_WAIT(6) POLYGPU_WAIT(5) POLYGPU_WAIT(4) POLYGPU_WAIT(3) POLYGPU_WAIT(2) POLYGPU_WAIT(1)
    asm volatile("cp.async.wait_group 0;" ::: "memory");
#undef POLYGPU_WAIT
}
#else
POLYGPU_YIELDING void __pipeline_memcpy_async(void* to, const void* from, size_t size, size_t zeros = 0) {
    if (zeros == 0) memcpy(__builtin_assume_aligned(to, 4), __builtin_assume_aligned(from, 4), size);
    else for (size_t i = 0; i < size; i++) ((char*)to)[i] = i < size - zeros ? ((const char*)from)[i] : 0;
}
POLYGPU_YIELDING void __pipeline_commit() {}
POLYGPU_YIELDING void __pipeline_wait_prior(size_t) {}
#endif
