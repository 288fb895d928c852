// The intrinsics that NVRTC has built in for recent cards, wherever the compiler lacks them.
#pragma once

#if !POLYGPU_CUDA
#include "polygpu/rounding.h"

POLYGPU_YIELDING int __uni_sync(polygpu_mask_t mask, int vote) {
    return __all_sync(mask, vote) | !__any_sync(mask, vote);
}

// To inline PTX, an address of shared memory has 32 bits.
namespace polygpu {
#if POLYGPU_ROCM
POLYGPU_INLINE unsigned shared_address(const void* pointer) {
    return (unsigned)(size_t)(const __attribute__((address_space(3))) void*)pointer;
}
POLYGPU_INLINE void* shared_pointer(size_t address) {
    return (void*)(__attribute__((address_space(3))) void*)(size_t)(unsigned)address;
}
#else
// Dynamic shared memory has the addresses below `static_shared`, and `__shared__` variables those
// above. They lie around `threadIdx`, among the thread-locals. An address is aligned as its pointer is.
constexpr unsigned static_shared = 1 << 24;
POLYGPU_INLINE size_t shared_origin(bool is_static) {
    if (is_static) return ((size_t)&threadIdx & ~size_t(4095)) - (1 << 30);
    return (size_t)&__polygpu::DynamicShared().operator char&() - (1 << 20);
}
POLYGPU_INLINE unsigned shared_address(const void* pointer) {
    size_t address = (size_t)pointer - shared_origin(false);
    return unsigned(address < static_shared ? address : (size_t)pointer - shared_origin(true));
}
POLYGPU_INLINE void* shared_pointer(size_t address) {
    // As on a GPU, a whole pointer serves too.
    return (void*)(address >> 32 ? address : address + shared_origin(address >= static_shared));
}
#endif
}

#ifdef POLYGPU_SPILLS_SHARED
// The block's dynamic shared memory is in global memory. See whole/spill.rs.
POLYGPU_INLINE char*& polygpu_spill_start() {
    static __shared__ char* start;
    return start;
}
POLYGPU_INLINE void polygpu_spill_begin(char* area, unsigned bytes) {
    size_t block = (size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    if (!(threadIdx.x | threadIdx.y | threadIdx.z)) polygpu_spill_start() = area + block * bytes;
    __syncthreads();
}
template <class Array> POLYGPU_INLINE Array& polygpu_spilled(Array&) { return *(Array*)polygpu_spill_start(); }
// It lies in the middle of a range of addresses that true shared memory leaves free.
namespace polygpu { constexpr size_t spill_origin = 1 << 22, spill_reach = 1 << 20; }
POLYGPU_YIELDING size_t __cvta_generic_to_shared(const void* pointer) {
    size_t offset = (size_t)pointer - (size_t)polygpu_spill_start();
    bool is_spilled = offset + polygpu::spill_reach < 2 * polygpu::spill_reach;
    return is_spilled ? polygpu::spill_origin + offset : polygpu::shared_address(pointer);
}
POLYGPU_YIELDING void* __cvta_shared_to_generic(size_t address) {
    size_t offset = address - polygpu::spill_origin;
    if (offset + polygpu::spill_reach < 2 * polygpu::spill_reach) return polygpu_spill_start() + (long)offset;
    return address >> 32 ? (void*)address : polygpu::shared_pointer(address);
}
#else
POLYGPU_YIELDING size_t __cvta_generic_to_shared(const void* pointer) { return polygpu::shared_address(pointer); }
POLYGPU_YIELDING void* __cvta_shared_to_generic(size_t address) { return polygpu::shared_pointer(address); }
#endif
POLYGPU_YIELDING unsigned __nvvm_get_smem_pointer(void* pointer) { return __cvta_generic_to_shared(pointer); }

// All other memory has one kind of address.
#define POLYGPU_SPACE(name)                                                                   \
    POLYGPU_YIELDING size_t __cvta_generic_to_##name(const void* pointer) { return (size_t)pointer; } \
    POLYGPU_YIELDING void* __cvta_##name##_to_generic(size_t address) { return (void*)address; }
POLYGPU_SPACE(global) POLYGPU_SPACE(constant) POLYGPU_SPACE(local)
#undef POLYGPU_SPACE

// As on NVIDIA's cards, each element is atomic alone.
POLYGPU_YIELDING float2 atomicAdd(float2* address, float2 value) {
    return make_float2(atomicAdd((float*)address, value.x), atomicAdd((float*)address + 1, value.y));
}
POLYGPU_YIELDING float4 atomicAdd(float4* address, float4 value) {
    float2 low = atomicAdd((float2*)address, make_float2(value.x, value.y));
    float2 high = atomicAdd((float2*)address + 1, make_float2(value.z, value.w));
    return make_float4(low.x, low.y, high.x, high.y);
}
#endif

#if !POLYGPU_CUDA
// The position of the set bit number `offset`, counting up from `base`, or down if it is negative.
POLYGPU_YIELDING unsigned __fns(unsigned mask, unsigned base, int offset) {
    if (offset == 0) return base < 32 && mask >> base & 1 ? base : ~0u;
    for (int step = offset > 0 ? 1 : -1; base < 32; base += step)
        if (mask >> base & 1 && (offset -= step) == 0) return base;
    return ~0u;
}
#endif

#if POLYGPU_ROCM || POLYGPU_CUDA && __CUDA_ARCH__ < 800
namespace polygpu {
template <class Value, class Combine> POLYGPU_INLINE Value reduce_lanes(polygpu_mask_t mask, Value value, Combine combine) {
    polygpu_mask_t rest = __ballot_sync(mask, 1);
    if (rest == POLYGPU_FULL_MASK) {
        for (int flip = POLYGPU_WARP_SIZE / 2; flip; flip /= 2) value = combine(value, __shfl_xor_sync(mask, value, flip));
        return value;
    }
    Value result = __shfl_sync(mask, value, __ffsll(rest) - 1);
    while (rest &= rest - 1) result = combine(result, __shfl_sync(mask, value, __ffsll(rest) - 1));
    return result;
}
}
// The parentheses keep the macros of `prelude/mask.h` from expanding.
#define POLYGPU_REDUCE(name, Type, result)                                                    \
    POLYGPU_YIELDING Type (__reduce_##name##_sync)(unsigned long long mask, Type value) {     \
        return polygpu::reduce_lanes((polygpu_mask_t)mask, value, [](Type a, Type b) -> Type { return result; }); \
    }
POLYGPU_REDUCE(add, unsigned, a + b) POLYGPU_REDUCE(add, int, unsigned(a) + b)
POLYGPU_REDUCE(min, unsigned, a < b ? a : b) POLYGPU_REDUCE(min, int, a < b ? a : b)
POLYGPU_REDUCE(max, unsigned, a > b ? a : b) POLYGPU_REDUCE(max, int, a > b ? a : b)
POLYGPU_REDUCE(and, unsigned, a & b) POLYGPU_REDUCE(or, unsigned, a | b) POLYGPU_REDUCE(xor, unsigned, a ^ b)
#undef POLYGPU_REDUCE
#endif

#if POLYGPU_ROCM
POLYGPU_YIELDING float __tanhf(float x) { return tanhf(x); }
POLYGPU_YIELDING void __brkpt() { __builtin_trap(); }
// The instruction sleeps for about 64 clocks.
POLYGPU_YIELDING void __nanosleep(unsigned nanoseconds) {
    for (unsigned slept = 0; slept <= nanoseconds && slept < 1000000; slept += 32) __builtin_amdgcn_s_sleep(1);
}

POLYGPU_YIELDING unsigned short atomicCAS(unsigned short* address, unsigned short expected, unsigned short value) {
    __hip_atomic_compare_exchange_strong(address, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
    return expected;
}
POLYGPU_YIELDING unsigned atomicInc_system(unsigned* address, unsigned limit) {
    return __builtin_amdgcn_atomic_inc32(address, limit, __ATOMIC_RELAXED, "");
}
POLYGPU_YIELDING unsigned atomicDec_system(unsigned* address, unsigned limit) {
    return __builtin_amdgcn_atomic_dec32(address, limit, __ATOMIC_RELAXED, "");
}
// An atomic of the whole device is one of the block too.
#define POLYGPU_BLOCK(name)                                                                   \
    template <class Type, class... Values> POLYGPU_INLINE Type name##_block(Type* address, Values... values) { \
        return name(address, Type(values)...);                                                \
    }
POLYGPU_BLOCK(atomicAdd) POLYGPU_BLOCK(atomicSub) POLYGPU_BLOCK(atomicExch) POLYGPU_BLOCK(atomicCAS)
POLYGPU_BLOCK(atomicAnd) POLYGPU_BLOCK(atomicOr) POLYGPU_BLOCK(atomicXor)
POLYGPU_BLOCK(atomicMin) POLYGPU_BLOCK(atomicMax) POLYGPU_BLOCK(atomicInc) POLYGPU_BLOCK(atomicDec)
#undef POLYGPU_BLOCK

namespace polygpu {
template <class Type> struct Exactly { typedef Type type; };

// The type in which the hardware moves a `Type`, where it has one.
template <class Type, size_t Size = sizeof(Type) == alignof(Type) ? sizeof(Type) : 0> struct Moved : Exactly<void> {};
template <class Type> struct Moved<Type, 1> : Exactly<unsigned char> {};
template <class Type> struct Moved<Type, 2> : Exactly<unsigned short> {};
template <class Type> struct Moved<Type, 4> : Exactly<unsigned> {};
template <class Type> struct Moved<Type, 8> : Exactly<unsigned long long> {};
template <class Type> struct Moved<Type, 16> { typedef unsigned type __attribute__((ext_vector_type(4))); };
}

// Streaming is AMD's non-temporal access, and what must pass the nearest cache by is volatile.
#define POLYGPU_LOAD(name, load)                                                              \
    template <class Type> POLYGPU_INLINE Type name(const Type* from) {                        \
        typedef typename polygpu::Moved<Type>::type Bits;                                     \
        if constexpr (__is_same(Bits, void)) return *from;                                    \
        else return polygpu::reinterpret<Type, Bits>(Bits(load));                             \
    }
#define POLYGPU_STORE(name, ...)                                                              \
    template <class Type> POLYGPU_INLINE void name(Type* to, typename polygpu::Exactly<Type>::type value) { \
        typedef typename polygpu::Moved<Type>::type Bits;                                     \
        if constexpr (__is_same(Bits, void)) *to = value;                                     \
        else { Bits bits = polygpu::reinterpret<Bits>(value); __VA_ARGS__; }                  \
    }
template <class Type> POLYGPU_INLINE Type __ldg(const Type* from) { return *from; }
template <class Type> POLYGPU_INLINE Type __ldca(const Type* from) { return *from; }
POLYGPU_LOAD(__ldcs, __builtin_nontemporal_load((const Bits*)from))
POLYGPU_LOAD(__ldlu, __builtin_nontemporal_load((const Bits*)from))
POLYGPU_LOAD(__ldcg, *(const volatile Bits*)from) POLYGPU_LOAD(__ldcv, *(const volatile Bits*)from)
template <class Type> POLYGPU_INLINE void __stwb(Type* to, typename polygpu::Exactly<Type>::type value) { *to = value; }
POLYGPU_STORE(__stcs, __builtin_nontemporal_store(bits, (Bits*)to))
POLYGPU_STORE(__stcg, *(volatile Bits*)to = bits) POLYGPU_STORE(__stwt, *(volatile Bits*)to = bits)
#undef POLYGPU_LOAD
#undef POLYGPU_STORE
#endif
