// PTX's loads, stores, atomics and fences.
#pragma once
#include "polygpu/intrinsics.h"
#include "polygpu/ptx/real.h"

namespace polygpu::ptx {

template <Mode mode, class Type> POLYGPU_INLINE Type* pointer(u64 address) {
    if constexpr (mode & dot_shared) return (Type*)__cvta_shared_to_generic(address);
#if POLYGPU_ROCM
    if constexpr (mode & dot_global) return (Type*)(__attribute__((address_space(1))) void*)address;
#endif
    return (Type*)address;
}

template <Mode mode> POLYGPU_INLINE void fence() {
    if (mode & (dot_cta | dot_shared)) __threadfence_block();
    else if (mode & dot_sys) __threadfence_system();
    else __threadfence();
}
// An ordered access is a relaxed one between these two.
template <Mode mode> POLYGPU_INLINE void release() { if (mode & dot_release) fence<mode>(); }
template <Mode mode> POLYGPU_INLINE void acquire() { if (mode & dot_acquire) fence<mode>(); }

#if POLYGPU_ROCM
template <Mode mode> constexpr int scope = mode & (dot_sys | dot_volatile) ? __HIP_MEMORY_SCOPE_SYSTEM
                                           : mode & dot_cta ? __HIP_MEMORY_SCOPE_WORKGROUP : __HIP_MEMORY_SCOPE_AGENT;
#define POLYGPU_RELAXED(name, ...) __hip_atomic_##name(__VA_ARGS__, __ATOMIC_RELAXED, scope<mode>)
#else
#define POLYGPU_RELAXED(name, ...) __atomic_##name##_n(__VA_ARGS__, __ATOMIC_RELAXED)
#endif

// It is moved at once. Its memory may hold any type, which only AMD's compiler has to be told.
template <class Value> struct alignas(sizeof(Value)) Whole { Value value; };

template <class Value> POLYGPU_INLINE Value load_whole(const void* from) {
#if POLYGPU_ROCM
    Value value;
    return __builtin_memcpy(&value, __builtin_assume_aligned(from, sizeof value), sizeof value), value;
#else
    return Whole<Value>(*(const Whole<Value>*)from).value;
#endif
}
template <class Value> POLYGPU_INLINE void store_whole(void* to, Value value) {
#if POLYGPU_ROCM
    __builtin_memcpy(__builtin_assume_aligned(to, sizeof value), &value, sizeof value);
#else
    *(Whole<Value>*)to = {value};
#endif
}

template <Mode mode> constexpr bool is_ordered = mode & (dot_volatile | dot_relaxed | dot_acq_rel);

template <Mode mode, class Type, int Count> POLYGPU_INLINE Vector<Type, Count> load(u64 address) {
    typedef Vector<Type, Count> Value;
    auto* from = pointer<mode, Whole<Value>>(address);
    if constexpr (is_ordered<mode>) {
        Value value;
        for (int i = 0; i < Count; i++) value.each[i] = as<Type>(POLYGPU_RELAXED(load, (BitsOf<Type>*)from + i));
#if POLYGPU_HOST
        // It may be waiting for another thread.
        __polygpu::polled(0, true);
#endif
        return acquire<mode>(), value;
    }
    return mode & dot_cg ? __ldcg(from).value : mode & dot_cs ? __ldcs(from).value : load_whole<Value>(from);
}

template <Mode mode, class Type, int Count> POLYGPU_INLINE void store(u64 address, Vector<Type, Count> value) {
    auto* to = pointer<mode, Whole<Vector<Type, Count>>>(address);
    release<mode>();
    if constexpr (is_ordered<mode>)
        for (int i = 0; i < Count; i++) POLYGPU_RELAXED(store, (BitsOf<Type>*)to + i, bits_in(value.each[i]));
    else if constexpr (mode & dot_cg) __stcg(to, {value});
    else if constexpr (mode & dot_cs) __stcs(to, {value});
    else store_whole(to, value);
}

// Copies `size` bytes, of which all but the first `wanted` are zeros.
template <int Count> POLYGPU_INLINE void copy_words(void* to, const u8* from, u32 wanted) {
    Vector<u32, Count> words = {};
    if (wanted >= sizeof words) words = load_whole<Vector<u32, Count>>(from);
    store_whole(to, words);
#pragma unroll 1
    for (u32 i = 0; wanted < sizeof words && i < wanted; i++) ((u8*)to)[i] = from[i];
}
POLYGPU_INLINE void copy_to_shared(u64 to, u64 from, u32 size, u32 wanted) {
    u8 *shared = pointer<dot_shared, u8>(to), *global = pointer<dot_global, u8>(from);
    if (size == 16) copy_words<4>(shared, global, wanted);
    else if (size == 8) copy_words<2>(shared, global, wanted);
    else copy_words<1>(shared, global, wanted);
}

// Each has a function `apply`, which changes `*at` and gives what it held.
#if POLYGPU_ROCM
#define POLYGPU_EITHER(amd, host) POLYGPU_RELAXED(amd, at, value)
#else
#define POLYGPU_EITHER(amd, host) host(at, value)
#endif
#define POLYGPU_ATOMIC(name, ...)                                                             \
    template <Mode mode> struct atomic_##name {                                               \
        template <class Type> static POLYGPU_INLINE Type apply(Type* at, Type value) { __VA_ARGS__; } \
    };
#define POLYGPU_OR_SMALL(name, amd, host, small)                                              \
    POLYGPU_ATOMIC(name, if constexpr (!is_small<Type>) return POLYGPU_EITHER(amd, host);     \
                         else return {atomic_update(&at->bits, [value](auto old) { return small(Type{old}, value).bits; })})
template <class Type> POLYGPU_INLINE Type lesser(Type a, Type b) { return extreme<0, is_min>(a, b); }
template <class Type> POLYGPU_INLINE Type greater(Type a, Type b) { return extreme<0, is_max>(a, b); }
POLYGPU_OR_SMALL(add, fetch_add, atomicAdd, half_add<dot_rn>)
POLYGPU_OR_SMALL(min, fetch_min, atomicMin, lesser) POLYGPU_OR_SMALL(max, fetch_max, atomicMax, greater)
POLYGPU_ATOMIC(and, return POLYGPU_EITHER(fetch_and, atomicAnd)) POLYGPU_ATOMIC(or, return POLYGPU_EITHER(fetch_or, atomicOr))
POLYGPU_ATOMIC(xor, return POLYGPU_EITHER(fetch_xor, atomicXor)) POLYGPU_ATOMIC(exch, return POLYGPU_EITHER(exchange, atomicExch))
POLYGPU_ATOMIC(inc, return mode & dot_sys ? atomicInc_system(at, value) : atomicInc(at, value))
POLYGPU_ATOMIC(dec, return mode & dot_sys ? atomicDec_system(at, value) : atomicDec(at, value))
#undef POLYGPU_OR_SMALL
#undef POLYGPU_ATOMIC
#undef POLYGPU_EITHER
#undef POLYGPU_RELAXED

// As on NVIDIA's cards, each element is atomic alone.
template <Mode mode, class Operation, class Type, int Count>
POLYGPU_INLINE Vector<Type, Count> atomic(Operation, u64 address, Vector<Type, Count> values) {
    release<mode>();
    for (int i = 0; i < Count; i++) values.each[i] = Operation::apply(pointer<mode, Type>(address) + i, values.each[i]);
    return acquire<mode>(), values;
}

template <Mode mode, class Type> POLYGPU_INLINE Type atomic_cas(u64 address, Type expected, Type value) {
    release<mode>();
#if POLYGPU_ROCM
    __hip_atomic_compare_exchange_strong(pointer<mode, Type>(address), &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED, scope<mode>);
#else
    expected = atomicCAS(pointer<mode, Type>(address), expected, value);
#endif
    return acquire<mode>(), expected;
}

}  // namespace polygpu::ptx
