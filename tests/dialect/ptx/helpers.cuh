#pragma once

#define ASSEMBLY asm volatile
#define BOTH(x) "+r"(x)
#define ADD_TO(x, y) ASSEMBLY("add.s32 %0, %0, %1;" : BOTH(x) : "n"(y))

__device__ inline unsigned address_of(const void* pointer) {
    unsigned address;
    asm("{ .reg .u64 wide; cvta.to.shared.u64 wide, %1; cvt.u32.u64 %0, wide; }" : "=r"(address) : "l"(pointer));
    return address;
}

__device__ inline int load_shared(unsigned address) {
    int value;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
    return value;
}

#if !POLYGPU_CUDA
__device__ inline void unreached(float x) { asm volatile("no.such.instruction %0;" :: "f"(x)); }
#endif
