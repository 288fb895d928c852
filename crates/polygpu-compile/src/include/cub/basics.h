// What CUB's primitives share: operators, small types, and shuffles of any type.
#pragma once
// Sources count on CUB to bring these.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <limits>
#include <stdint.h>
#include <type_traits>

// The version whose interface these headers follow.
#define CUB_VERSION 200700

namespace cub {

struct NullType {};
template <int Value> struct Int2Type { enum { VALUE = Value }; };
template <int Value> struct PowerOfTwo { enum { VALUE = (Value & (Value - 1)) == 0 }; };
// Rounded up.
template <int Value> struct Log2 { enum { VALUE = 1 + Log2<(Value + 1) / 2>::VALUE }; };
template <> struct Log2<1> { enum { VALUE = 0 }; };

// Room for a value, for shared memory, which runs no constructor.
template <class Type> struct alignas(alignof(Type)) Uninitialized {
    char bytes[sizeof(Type)];
    POLYGPU_INLINE Type& Alias() { return *(Type*)this; }
};

template <class KeyType, class ValueType> struct KeyValuePair {
    typedef KeyType Key;
    typedef ValueType Value;
    Key key;
    Value value;
    KeyValuePair() = default;
    POLYGPU_INLINE KeyValuePair(const Key& key, const Value& value) : key(key), value(value) {}
    POLYGPU_INLINE bool operator!=(const KeyValuePair& other) const { return key != other.key || value != other.value; }
};

#define POLYGPU_OPERATOR(name, result)                                                        \
    struct name { template <class First, class Second> POLYGPU_INLINE auto operator()(const First& a, const Second& b) const { return result; } };
POLYGPU_OPERATOR(Sum, a + b) POLYGPU_OPERATOR(Difference, a - b) POLYGPU_OPERATOR(Division, a / b)
POLYGPU_OPERATOR(Max, b > a ? b : a) POLYGPU_OPERATOR(Min, b < a ? b : a)
POLYGPU_OPERATOR(Equality, a == b) POLYGPU_OPERATOR(Inequality, a != b)
// Of equal values, that with the lesser key wins.
POLYGPU_OPERATOR(ArgMax, b.value > a.value || (a.value == b.value && b.key < a.key) ? b : a)
POLYGPU_OPERATOR(ArgMin, b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a)
#undef POLYGPU_OPERATOR

POLYGPU_INLINE unsigned LaneId() { return polygpu_lane_id() % 32; }
POLYGPU_INLINE int RowMajorTid(int x, int y, int z) { return (z == 1 ? 0 : threadIdx.z * x * y) + (y == 1 ? 0 : threadIdx.y * x) + threadIdx.x; }

}  // namespace cub

namespace polygpu {

// `Size` adjacent lanes. If that is no power of two, they are the first of their warp. The parentheses
// around names keep the macros of `prelude/mask.h` from expanding.
template <int Size> struct LaneGroup {
    static constexpr int width = cub::PowerOfTwo<Size>::VALUE ? Size : Size < 32 ? 32 : 64;
    static POLYGPU_INLINE int rank() { return polygpu_lane_id() % width; }
    static POLYGPU_INLINE polygpu_mask_t mask() { return polygpu_mask_t(~0ull >> (64 - Size) << (polygpu_lane_id() - rank())); }

    template <class Type, class Shuffle> static POLYGPU_INLINE Type by_words(Type value, Shuffle shuffle) {
        unsigned words[(sizeof value + 3) / 4] = {};
        memcpy(words, (const void*)&value, sizeof value);
#pragma unroll
        for (unsigned& word : words) word = shuffle(word);
        memcpy((void*)&value, words, sizeof value);
        return value;
    }
#define POLYGPU_SHUFFLE(name, shuffle)                                                        \
    template <class Type> static POLYGPU_INLINE Type name(Type value, int operand) {          \
        return by_words(value, [operand](unsigned word) { return (shuffle)(mask(), word, operand, width); }); \
    }
    POLYGPU_SHUFFLE(from, __shfl_sync) POLYGPU_SHUFFLE(from_earlier, __shfl_up_sync) POLYGPU_SHUFFLE(from_later, __shfl_down_sync)
#undef POLYGPU_SHUFFLE

    // The first lane gets the result for the first `count` lanes. The operator need not commute.
    template <class Type, class Operator> static POLYGPU_INLINE Type reduce(Type value, Operator combine, int count) {
#pragma unroll
        for (int step = 1; step < Size; step *= 2) {
            Type later = from_later(value, step);
            if (count >= width || rank() + step < count) value = combine(value, later);
        }
        return value;
    }

    // The first `Count` lanes get their results.
    template <int Count = Size, class Type, class Operator> static POLYGPU_INLINE Type scan(Type value, Operator combine) {
#pragma unroll
        for (int step = 1; step < Count; step *= 2) {
            Type earlier = from_earlier(value, step);
            if (rank() >= step) value = combine(earlier, value);
        }
        return value;
    }
};

}  // namespace polygpu
