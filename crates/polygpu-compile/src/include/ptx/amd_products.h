// The products of `matrix.h` on AMD's matrix units: MFMA on the data-centre cards, and WMMA from RDNA 3.
//
// Both multiply X by the transpose of Y, each of 16 rows. The lane `n` has a part of the row `n % 16`
// of each, and gets a part of the result's column `n % 16`. Here X is made of B's columns and Y of A's
// rows. The terms of a sum may be in any order, so registers move between lanes but are never split.
#pragma once
#include "polygpu/ptx/warp.h"

#if POLYGPU_ROCM && (defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__))
#define POLYGPU_HAS_MFMA 3
#elif POLYGPU_ROCM && defined(__gfx90a__)
#define POLYGPU_HAS_MFMA 2
#elif POLYGPU_ROCM && defined(__gfx908__)
#define POLYGPU_HAS_MFMA 1
#else
#define POLYGPU_HAS_MFMA 0
#endif

#if POLYGPU_ROCM && POLYGPU_WAVE_SIZE == 32 && (defined(__gfx1200__) || defined(__gfx1201__))
#define POLYGPU_HAS_WMMA 4
#elif POLYGPU_ROCM && POLYGPU_WAVE_SIZE == 32 && defined(__GFX11__)
#define POLYGPU_HAS_WMMA 3
#else
#define POLYGPU_HAS_WMMA 0
#endif

#if POLYGPU_HAS_MFMA || POLYGPU_HAS_WMMA
namespace polygpu::ptx {

template <class Type, int Count> using Native = Type __attribute__((ext_vector_type(Count)));

// One instruction takes `chunks` chunks. It is 0 for the types that the card has none for.
template <class First, class Second> struct MatrixUnit { static constexpr int chunks = 0; };

#define POLYGPU_UNIT(First, Second, count, Operand, call)                                     \
    template <> struct MatrixUnit<First, Second> {                                            \
        static constexpr int chunks = count;                                                  \
        template <class Words, class Sums> static POLYGPU_INLINE Sums add(Words columns, Words rows, Sums sums) { \
            auto x = reinterpret<Operand>(columns), y = reinterpret<Operand>(rows);           \
            return call;                                                                      \
        }                                                                                     \
    };

#if POLYGPU_HAS_MFMA
typedef Native<_Float16, 4> FourHalves;
typedef Native<short, 4> FourBrains;
POLYGPU_UNIT(f16, f16, 2, FourHalves, __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, sums, 0, 0, 0))
POLYGPU_UNIT(tf32, tf32, 1, u32, __builtin_amdgcn_mfma_f32_16x16x4f32(as<f32>(x & ~0x1fffu), as<f32>(y & ~0x1fffu), sums, 0, 0, 0))
#if POLYGPU_HAS_MFMA >= 2
POLYGPU_UNIT(bf16, bf16, 2, FourBrains, __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x, y, sums, 0, 0, 0))
#endif
#if POLYGPU_HAS_MFMA >= 3
POLYGPU_UNIT(s8, s8, 2, s64, __builtin_amdgcn_mfma_i32_16x16x32_i8(x, y, sums, 0, 0, 0))
#else
POLYGPU_UNIT(s8, s8, 1, s32, __builtin_amdgcn_mfma_i32_16x16x16i8(x, y, sums, 0, 0, 0))
#endif

// MFMA uses all 64 lanes, also those of a warp that is in another branch or does not exist.
POLYGPU_INLINE bool can_use_matrix_unit() { return __builtin_expect(__builtin_amdgcn_ballot_w64(true) == ~0ull, 1); }

// The wave's two warps share each instruction: Y has a tile of each, one above the other. The rows of
// X are in such an order that the lanes which had the part `n` of Y get the columns 2n and 2n + 1 of
// the first warp, and then those of the second.
template <class Sum, class Unit, int Halves, int Chunks>
POLYGPU_INLINE Vector<Sum, 2 * Halves> unit_product(Vector<u32, Halves * Chunks> a, Vector<u32, Chunks> b) {
    u32 own = polygpu_hip___lane_id() % 64, row = own % 16, part = own / 16;
    auto from = [](u32 source, u32 value) -> u32 { return __builtin_amdgcn_ds_bpermute(4 * source, value); };
    u32 a_source = 4 * row + part, b_source = (row & 2) * 16 + row / 4 * 8 + row % 2 * 4 + part;
    Native<Sum, 4> sums[Halves] = {};
#pragma unroll
    for (int first = 0; first < Chunks; first += Unit::chunks) {
        Vector<u32, Unit::chunks> x = {}, y = {};
        constexpr int count = Chunks < Unit::chunks ? Chunks : Unit::chunks;
        for (int i = 0; i < count; i++) x.each[i] = from(b_source, b.each[first + i]);
#pragma unroll
        for (int half = 0; half < Halves; half++) {
            for (int i = 0; i < count; i++) y.each[i] = from(a_source, a.each[(first + i) * Halves + half]);
            sums[half] = Unit::add(x, y, sums[half]);
        }
    }
    Vector<Sum, 2 * Halves> product;
#pragma unroll
    for (int i = 0; i < 2 * Halves; i++) {
        Sum first = sums[i / 2][i % 2], second = sums[i / 2][2 + i % 2];
        product.each[i] = as<Sum>(from(own % 4 * 16 + own / 4, bits_in(row < 8 ? first : second)));
    }
    return product;
}

#else
// A lane has two of the four parts of its row, and on RDNA 3 all four.
constexpr int parts_held = POLYGPU_HAS_WMMA == 3 ? 4 : 2;
typedef Native<_Float16, 4 * parts_held> HalfOperand;
typedef Native<short, 4 * parts_held> BrainOperand;
typedef Native<s32, parts_held> ByteOperand;
#if POLYGPU_HAS_WMMA == 3
#define POLYGPU_WMMA(types) __builtin_amdgcn_wmma_##types##_w32
#else
#define POLYGPU_WMMA(types) __builtin_amdgcn_wmma_##types##_w32_gfx12
#endif
POLYGPU_UNIT(f16, f16, 2, HalfOperand, POLYGPU_WMMA(f32_16x16x16_f16)(x, y, sums))
POLYGPU_UNIT(bf16, bf16, 2, BrainOperand, POLYGPU_WMMA(f32_16x16x16_bf16)(x, y, sums))
#define POLYGPU_BYTES(First, Second)                                                          \
    POLYGPU_UNIT(First, Second, 1, ByteOperand, POLYGPU_WMMA(i32_16x16x16_iu8)(has_sign<Second>, x, has_sign<First>, y, sums, false))
POLYGPU_BYTES(s8, s8) POLYGPU_BYTES(s8, u8) POLYGPU_BYTES(u8, s8) POLYGPU_BYTES(u8, u8)
#undef POLYGPU_BYTES
#undef POLYGPU_WMMA

// A wave is one warp, and PTX requires all its lanes.
POLYGPU_INLINE bool can_use_matrix_unit() { return true; }

// Gives the `second` or else the first value of the lanes `source` and `source + step`. Each lane offers
// its two values in turn, and the later lane in the other order, so that two shuffles serve all readers.
POLYGPU_INLINE Vector<u32, 2> from_both(u32 one, u32 other, bool second, u32 source, u32 step) {
    bool is_later = lane() & step;
    u32 early = from_lane(is_later ? other : one, source + (second ? step : 0));
    u32 late = from_lane(is_later ? one : other, source + (second ? 0 : step));
    return {{second ? late : early, second ? early : late}};
}

// Y is the two halves of A. The rows of X are in such an order that the lower 16 lanes get the first four
// columns of their row, and the upper lanes the others.
template <class Sum, class Unit, int Halves, int Chunks>
POLYGPU_INLINE Vector<Sum, 2 * Halves> unit_product(Vector<u32, Halves * Chunks> a, Vector<u32, Chunks> b) {
    u32 own = lane(), row = own % 16, first_part = parts_held == 4 ? 0 : own / 16 * 2;
    u32 column = parts_held == 4 ? row % 2 * 4 + row / 2 % 4 : row / 8 * 4 + row % 4;
    Native<Sum, 8> sums = {};
#pragma unroll
    for (int first = 0; first < Chunks; first += Unit::chunks) {
        Vector<u32, Unit::chunks * parts_held> x = {}, y = {};
        constexpr int count = Chunks < Unit::chunks ? Chunks : Unit::chunks;
#pragma unroll
        for (int at = 0; at < count * parts_held; at += 2) {
            u32 chunk = first + at / parts_held, part = first_part + at % parts_held;
            auto two = from_both(a.each[chunk * Halves], a.each[chunk * Halves + Halves - 1], row >= 8, row % 8 * 4 + part, 1);
            for (int i = 0; i < 2; i++) y.each[at + i] = two.each[i], x.each[at + i] = from_lane(b.each[chunk], 4 * column + part + i);
        }
        sums = Unit::add(x, y, sums);
    }
    Vector<Sum, 2 * Halves> product;
#pragma unroll
    for (int i = 0; i < 2; i++) {
        auto two = from_both(bits_in(Sum(sums[i])), bits_in(Sum(sums[2 + i])), own % 2, (own & 2) * 8 + own / 4, 8);
        for (int half = 0; half < Halves; half++) product.each[2 * half + i] = as<Sum>(two.each[half]);
    }
    return product;
}
#endif

#undef POLYGPU_UNIT

}  // namespace polygpu::ptx
#endif
