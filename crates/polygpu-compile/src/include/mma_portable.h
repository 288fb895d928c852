// The functions of <mma.h> off NVIDIA. A fragment holds the registers of several of PTX's `mma`, one
// after the other. For 16x16x16 that is the order of sm_80's elements, on which some kernels count.
#pragma once
#include "polygpu/ptx/convert.h"
#include "polygpu/ptx/matrix.h"

namespace polygpu::ptx {

template <class Type> struct FactorOf { typedef Type type; };
template <> struct FactorOf<__half> { typedef f16 type; };
template <> struct FactorOf<__nv_bfloat16> { typedef bf16 type; };
template <> struct FactorOf<nvcuda::wmma::precision::tf32> { typedef tf32 type; };

template <class Element> using RegisterOf = Choose<sizeof(Element) == 8, u64, u32>;
template <class Element> constexpr int per_register = sizeof(RegisterOf<Element>) / sizeof(Element);

// Loads `Lines` rows of A or columns of B, whose elements follow each other if they `AreWhole`.
template <int Lines, int Depth, int Halves, bool AreWhole, class Element, int Count>
POLYGPU_INLINE void load_factor(Element (&to)[Count], const Element* from, u32 stride) {
    constexpr int width = per_register<Element>, chunks = Depth / (4 * width), distinct = Lines * Depth / 32;
    sync_warp();
#pragma unroll
    for (int at = 0; at < distinct / width; at++) {
        u32 line = at / (Halves * chunks) * Halves * 8 + at % Halves * 8 + lane() / 4, k = (at / Halves % chunks * 4 + lane() % 4) * width;
        Vector<Element, width> loaded;
        if constexpr (AreWhole) loaded = load_whole<Vector<Element, width>>(from + line * stride + k);
        else for (int i = 0; i < width; i++) loaded.each[i] = from[(k + i) * stride + line];
        for (int i = 0; i < width; i++) to[at * width + i] = loaded.each[i];
    }
#pragma unroll
    for (int i = distinct; i < Count; i++) to[i] = to[i - distinct];
    sync_warp();
}

template <int Rows> constexpr int halves_of = Rows == 8 ? 1 : 2;

// Where the element number `index` of a sum is in memory.
template <int Rows, int Columns> POLYGPU_INLINE u32 place_of_sum(int index, u32 stride, bool is_by_row) {
    constexpr int halves = halves_of<Rows>;
    int tile = index / (2 * halves);
    u32 row = tile / (Columns / 8) * 16 + index / 2 % halves * 8 + lane() / 4, column = tile % (Columns / 8) * 8 + lane() % 4 * 2 + index % 2;
    return is_by_row ? row * stride + column : column * stride + row;
}

template <int Count, class Element> POLYGPU_INLINE auto registers_of(const Element* elements, int tile) {
    Vector<RegisterOf<Element>, Count> registers;
    return __builtin_memcpy(&registers, elements + tile * Count * per_register<Element>, sizeof registers), registers;
}

}  // namespace polygpu::ptx

namespace nvcuda::wmma {

POLYGPU_YIELDING float __float_to_tf32(float value) { return __uint_as_float(polygpu::ptx::to_tf32<polygpu::ptx::dot_rna>(value)); }

template <int Rows, int Columns, int Depth, class Type, class Layout>
POLYGPU_INLINE void load_matrix_sync(fragment<matrix_a, Rows, Columns, Depth, Type, Layout>& to, const typename polygpu::wmma::Stored<Type>::type* from, unsigned stride) {
    polygpu::ptx::load_factor<Rows, Depth, polygpu::ptx::halves_of<Rows>, !polygpu::wmma::is_by_column<Layout>>(to.x, from, stride);
}

template <int Rows, int Columns, int Depth, class Type, class Layout>
POLYGPU_INLINE void load_matrix_sync(fragment<matrix_b, Rows, Columns, Depth, Type, Layout>& to, const typename polygpu::wmma::Stored<Type>::type* from, unsigned stride) {
    polygpu::ptx::load_factor<Columns, Depth, 1, polygpu::wmma::is_by_column<Layout>>(to.x, from, stride);
}

template <int Rows, int Columns, int Depth, class Type>
POLYGPU_INLINE void load_matrix_sync(fragment<accumulator, Rows, Columns, Depth, Type>& to, const typename polygpu::wmma::Stored<Type>::type* from, unsigned stride, layout_t layout) {
    polygpu::ptx::sync_warp();
#pragma unroll
    for (int i = 0; i < to.num_elements; i++) to.x[i] = from[polygpu::ptx::place_of_sum<Rows, Columns>(i, stride, layout == mem_row_major)];
    polygpu::ptx::sync_warp();
}

template <int Rows, int Columns, int Depth, class Type>
POLYGPU_INLINE void store_matrix_sync(typename polygpu::wmma::Stored<Type>::type* to, const fragment<accumulator, Rows, Columns, Depth, Type>& from, unsigned stride, layout_t layout) {
    polygpu::ptx::sync_warp();
#pragma unroll
    for (int i = 0; i < from.num_elements; i++) to[polygpu::ptx::place_of_sum<Rows, Columns>(i, stride, layout == mem_row_major)] = from.x[i];
    polygpu::ptx::sync_warp();
}

// As on NVIDIA's cards, only integers saturate.
template <int Rows, int Columns, int Depth, class Type, class First, class Second, class Result, class Sum>
POLYGPU_INLINE void mma_sync(fragment<accumulator, Rows, Columns, Depth, Result>& d, const fragment<matrix_a, Rows, Columns, Depth, Type, First>& a,
                             const fragment<matrix_b, Rows, Columns, Depth, Type, Second>& b, const fragment<accumulator, Rows, Columns, Depth, Sum>& c, bool saturate = false) {
    namespace ptx = polygpu::ptx;
    typedef typename ptx::FactorOf<Type>::type Factor;
    typedef ptx::Choose<sizeof(Sum) == 2, float, Sum> Wide;
    constexpr int halves = ptx::halves_of<Rows>, chunks = Depth / (4 * ptx::per_register<typename polygpu::wmma::Stored<Type>::type>);
#pragma unroll
    for (int tile = 0; tile < Rows * Columns / (64 * halves); tile++) {
        auto rows = ptx::registers_of<halves * chunks>(a.x, tile / (Columns / 8));
        auto product = ptx::matrix_product<Wide, Factor, Factor, halves, chunks>(rows, ptx::registers_of<chunks>(b.x, tile % (Columns / 8)));
        ptx::Vector<Wide, 2 * halves> sums;
        for (int i = 0; i < 2 * halves; i++) {
            if constexpr (sizeof(Sum) == 2) sums.each[i] = __half2float(c.x[2 * halves * tile + i]);
            else sums.each[i] = c.x[2 * halves * tile + i];
        }
        sums = saturate ? ptx::accumulate<ptx::dot_satfinite>(sums, product) : ptx::accumulate<0>(sums, product);
        for (int i = 0; i < 2 * halves; i++) {
            if constexpr (sizeof(Result) == 2) d.x[2 * halves * tile + i] = __float2half(sums.each[i]);
            else d.x[2 * halves * tile + i] = sums.each[i];
        }
    }
}

}  // namespace nvcuda::wmma
