// PTX's matrix instructions.
//
// Their operands are tiles of 8 rows, one register in each lane. A lane holds a part of the row
// `lane / 4`, and `lane % 4` says which. For a product, such a row is a row of A or a column of B. A
// has one or two tiles down (halves), and both have the same number along the sum (chunks). A lane
// gets the columns `2 * (lane % 4)` and the next of its row, in each half.
#pragma once
#include "polygpu/ptx/amd_products.h"
#include "polygpu/ptx/memory.h"
#include "polygpu/ptx/warp.h"
#include "polygpu/simd.h"

namespace polygpu::ptx {

// While it lives, each lane of a warp can read the values of all.
template <class Value, int Count> struct Exchange {
#if POLYGPU_ROCM
    Vector<Value, Count> own;
    POLYGPU_INLINE Exchange(Vector<Value, Count> own) : own(own) {}
    POLYGPU_INLINE Value from(u32 source, int index) const { return from_lane(own.each[index], source); }
#else
    // A shuffle costs a switch of stacks, and this costs two in all.
    static inline thread_local Vector<Value, Count> values[1024];
    const Vector<Value, Count>* warp = values + thread_rank() / 32 * 32;
    POLYGPU_INLINE Exchange(const Vector<Value, Count>& own) { values[thread_rank()] = own, sync_warp(); }
    POLYGPU_INLINE ~Exchange() { sync_warp(); }
    POLYGPU_INLINE const Value& from(u32 source, int index) const { return warp[source].each[index]; }
#endif
};

// Kernels have hundreds of these, which would take the CPU's compiler long to inline.
#if POLYGPU_ROCM
#define POLYGPU_MATRIX POLYGPU_INLINE
#else
#define POLYGPU_MATRIX inline __attribute__((noinline))
#endif

// Calls `visit` with the place of each of this lane's pairs, or with `.trans` of each 16-bit value.
// Each lane has the address of one row, eight lanes for each tile.
template <Mode mode, int Count, class Visit> POLYGPU_INLINE void visit_matrices(u64 address, Visit visit) {
    Exchange<u32, 1> rows(Vector<u32, 1>{{u32(mode & dot_shared ? address : __cvta_generic_to_shared((void*)address))}});
    u32 row = lane() / 4, part = lane() % 4;
#if POLYGPU_ROCM
    sync_warp();
#endif
#pragma unroll
    for (int tile = 0; tile < Count; tile++) {
        if constexpr (mode & dot_trans) {
            for (int i = 0; i < 2; i++) visit(pointer<dot_shared, u16>(rows.from(8 * tile + 2 * part + i, 0) + 2 * row), tile, i);
        } else {
            visit(pointer<dot_shared, u32>(rows.from(8 * tile + row, 0) + 4 * part), tile, 0);
        }
    }
#if POLYGPU_ROCM
    sync_warp();
#endif
}

template <Mode mode, int Count> POLYGPU_MATRIX Vector<u32, Count> load_matrices(u64 address) {
    Vector<u32, Count> tiles = {};
    visit_matrices<mode, Count>(address, [&](auto* at, int tile, int half) {
        tiles.each[tile] |= u32(load_whole<Unsigned<sizeof *at>>(at)) << 16 * half;
    });
    return tiles;
}

template <Mode mode, int Count> POLYGPU_MATRIX void store_matrices(u64 address, Vector<u32, Count> tiles) {
    visit_matrices<mode, Count>(address, [&](auto* at, int tile, int half) {
        store_whole(at, Unsigned<sizeof *at>(tiles.each[tile] >> 16 * half));
    });
}

POLYGPU_INLINE u32 transposed(u32 pair) {
    u32 row = lane() / 4, source = lane() % 4 * 8 + row / 2, shift = row % 2 * 16;
    u16 first = from_lane(pair, source) >> shift;
    return join(first, from_lane(pair, source + 4) >> shift);
}

// The numbers that a register holds.
template <class Type, class Register> POLYGPU_INLINE auto factors(Register bits) {
    if constexpr (same<Type, f64>) {
        return Vector<f64, 1>{{as<f64>(bits)}};
    } else if constexpr (same<Type, tf32>) {
        return Vector<f32, 1>{{as<f32>(bits & ~0x1fffu)}};
    } else if constexpr (is_small<Type>) {
        return Vector<f32, 2>{{widened(Type{low(bits)}), widened(Type{high(bits)})}};
    } else {
        constexpr int width = same<Type, s4> || same<Type, u4> ? 4 : 8;
        typedef Choose<has_sign<Type> || same<Type, s4>, s32, u32> Word;
        Vector<s32, 32 / width> parts;
        for (int i = 0; i < 32 / width; i++) parts.each[i] = Word(bits << (32 - width - width * i)) >> (32 - width);
        return parts;
    }
}

template <class Sum, int Count> POLYGPU_INLINE void add_products(Sum& sum, const Vector<Sum, Count>& a, const Vector<Sum, Count>& b) {
    for (int i = 0; i < Count; i++) sum += a.each[i] * b.each[i];
}

#if POLYGPU_ROCM
// Bytes of one signedness stay in their register, since one instruction multiplies all four.
template <class Type, class Other, class Register> POLYGPU_INLINE auto factors_beside(Register bits) {
    if constexpr (same<Type, Other> && (same<Type, s8> || same<Type, u8>)) return Choose<has_sign<Type>, s32, u32>(bits);
    else return factors<Type>(bits);
}
POLYGPU_INLINE void add_products(s32& sum, s32 a, s32 b) { sum = __dp4a(a, b, sum); }
POLYGPU_INLINE void add_products(s32& sum, u32 a, u32 b) { sum = __dp4a(a, b, u32(sum)); }
#endif

// A times B, with no matrix unit.
template <class Sum, class First, class Second, int Halves, int Chunks, class Register>
POLYGPU_MATRIX Vector<Sum, 2 * Halves> exchanged_product(Vector<Register, Halves * Chunks> a, Vector<Register, Chunks> b) {
    constexpr int count = Halves * Chunks;
    // AMD's lanes exchange few registers, and the CPU's convert each value only once.
#if POLYGPU_ROCM
    Vector<Register, count + Chunks> own;
    for (int i = 0; i < count + Chunks; i++) own.each[i] = i < count ? a.each[i] : b.each[i - count];
    Exchange<Register, count + Chunks> all(own);
#define POLYGPU_FACTORS(Type, Other, ...) factors_beside<Type, Other>(all.from(__VA_ARGS__))
#else
    typedef decltype(factors<First>(Register())) Factors;
    Vector<Factors, count + Chunks> own;
    for (int i = 0; i < count + Chunks; i++) own.each[i] = i < count ? factors<First>(a.each[i]) : factors<Second>(b.each[i - count]);
    Exchange<Factors, count + Chunks> all(own);
#define POLYGPU_FACTORS(Type, Other, ...) all.from(__VA_ARGS__)
#endif
    Vector<Sum, 2 * Halves> sums = {};
    u32 row = lane() / 4, column = lane() % 4 * 2;
    // Beside MFMA this seldom runs, and only has to be short.
#if POLYGPU_HAS_MFMA
#pragma unroll 1
#else
#pragma unroll
#endif
    for (int part = 0; part < 4; part++) {
#pragma unroll
        for (int chunk = 0; chunk < Chunks; chunk++) {
            auto left = POLYGPU_FACTORS(Second, First, 4 * column + part, count + chunk);
            auto right = POLYGPU_FACTORS(Second, First, 4 * column + 4 + part, count + chunk);
#pragma unroll
            for (int half = 0; half < Halves; half++) {
                auto across = POLYGPU_FACTORS(First, Second, 4 * row + part, chunk * Halves + half);
                add_products(sums.each[2 * half], across, left);
                add_products(sums.each[2 * half + 1], across, right);
            }
        }
    }
    return sums;
#undef POLYGPU_FACTORS
}

template <class Sum, class First, class Second, int Halves, int Chunks, class Register>
POLYGPU_INLINE Vector<Sum, 2 * Halves> matrix_product(Vector<Register, Halves * Chunks> a, Vector<Register, Chunks> b) {
#if POLYGPU_HAS_MFMA || POLYGPU_HAS_WMMA
    if constexpr (MatrixUnit<First, Second>::chunks > 0)
        if (can_use_matrix_unit()) return unit_product<Sum, MatrixUnit<First, Second>, Halves, Chunks>(a, b);
#endif
    return exchanged_product<Sum, First, Second, Halves, Chunks>(a, b);
}

// Adds `sums` to C, whose registers hold one value each or a pair of halves.
template <Mode mode, class Type, int Count, class Sums> POLYGPU_INLINE Vector<Type, Count> accumulate(Vector<Type, Count> c, Sums sums) {
#pragma unroll
    for (int i = 0; i < Count; i++) {
        Type& to = c.each[i];
        if constexpr (is_small<Type>) to = {HalfFormat::narrow_pair(half_of<0>(to, 0) + sums.each[2 * i], half_of<0>(to, 1) + sums.each[2 * i + 1])};
        else if constexpr (is_real<Type>) to += sums.each[i];
        else to = mode & dot_satfinite ? clamp_to<s32>(s64(to) + sums.each[i]) : u32(to) + sums.each[i];
    }
    return c;
}

template <Mode mode, class Type, class First, class Second, class Register, int Tiles, int Chunks, int Count>
POLYGPU_INLINE Vector<Type, Count> multiply_add(Vector<Register, Tiles> a, Vector<Register, Chunks> b, Vector<Type, Count> c) {
    typedef Choose<is_small<Type>, f32, Type> Sum;
    return accumulate<mode>(c, matrix_product<Sum, First, Second, Tiles / Chunks, Chunks>(a, b));
}

// A sparse A has two of each four values in a row. For each chunk, one lane of the row has their places,
// in two bits each. `selector` says which lanes those are.
template <int Count> POLYGPU_MATRIX Vector<u32, 2 * Count> dense(Vector<u32, Count> a, u32 places, u32 selector) {
    Vector<u32, Count + 1> own;
    for (int i = 0; i <= Count; i++) own.each[i] = i < Count ? a.each[i] : places;
    Exchange<u32, Count + 1> all(own);
    Vector<u32, 2 * Count> whole;
    u32 first = lane() / 4 * 4, wanted = lane() % 2 * 2;
#pragma unroll
    for (int i = 0; i < 2 * Count; i++) {
        u32 chunk = i / 4, half = i % 2, group = (i & 2) + lane() % 4 / 2, pair = all.from(first + group, 2 * chunk + half);
        u32 where = all.from(first + selector * Count / 2 + chunk, Count) >> (16 * half + 4 * group);
        auto at = [&](u32 place) -> u16 { return where % 4 == place ? low(pair) : where / 4 % 4 == place ? high(pair) : 0; };
        whole.each[i] = join(at(wanted), at(wanted + 1));
    }
    return whole;
}

constexpr bool by_row = true, by_col = false;

// Volta's product has a layout of its own. The lanes 0 to 3 and 16 to 19 compute one product of 8 by 8
// by 4, and so do the next four of each. The upper lanes have the last four rows of A and C, and the
// last four columns of B.
template <bool FirstByRow, bool SecondByRow, class Type, int Count>
POLYGPU_MATRIX Vector<Type, Count> multiply_quad_pairs(Vector<u32, 2> a, Vector<u32, 2> b, Vector<Type, Count> c) {
    Exchange<u64, 2> all(Vector<u64, 2>{{result<u64>(a), result<u64>(b)}});
    u32 own = lane();
    auto factor = [&](int operand, bool lane_has_line, u32 line, u32 k) {
        u32 source = line / 4 * 16 + (own & 12) + (lane_has_line ? line % 4 : k);
        return HalfFormat::widen(all.from(source, operand) >> 16 * (lane_has_line ? k : line % 4));
    };
    Vector<f32, 8> sums = {};
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
        u32 row = own / 16 * 4 + (is_small<Type> ? own % 4 : (own & 1) + (i & 2)), column = is_small<Type> ? i : (i & 5) + (own & 2);
        for (u32 k = 0; k < 4; k++) sums.each[i] += factor(0, FirstByRow, row, k) * factor(1, !SecondByRow, column, k);
    }
    return accumulate<0>(c, sums);
}

#undef POLYGPU_MATRIX

}  // namespace polygpu::ptx
