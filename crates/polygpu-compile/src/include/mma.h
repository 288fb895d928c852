// <mma.h>: a warp's matrix products, for half, bfloat16, tf32, double and 8-bit integers.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace nvcuda::wmma {

struct row_major;
struct col_major;
struct matrix_a;
struct matrix_b;
struct accumulator;
namespace precision { struct tf32; }
enum layout_t { mem_row_major, mem_col_major };

}  // namespace nvcuda::wmma

namespace polygpu::wmma {

template <class Type> struct Stored { typedef Type type; };
template <> struct Stored<nvcuda::wmma::precision::tf32> { typedef float type; };

// The elements in each lane. As on NVIDIA's cards, a factor of halves has 16, some of them copies.
template <class Use, int Rows, int Columns, int Depth, class Type> constexpr int elements = Rows * Columns / 32;
template <int Rows, int Columns, int Depth, class Type> constexpr int elements<nvcuda::wmma::matrix_a, Rows, Columns, Depth, Type> = Rows * Depth / 32;
template <int Rows, int Columns, int Depth, class Type> constexpr int elements<nvcuda::wmma::matrix_b, Rows, Columns, Depth, Type> = Columns * Depth / 32;
template <int Rows, int Columns, int Depth> constexpr int elements<nvcuda::wmma::matrix_a, Rows, Columns, Depth, __half> = 16;
template <int Rows, int Columns, int Depth> constexpr int elements<nvcuda::wmma::matrix_b, Rows, Columns, Depth, __half> = 16;

template <class Layout> constexpr int is_by_column = 0;
template <> constexpr int is_by_column<nvcuda::wmma::col_major> = 1;

}  // namespace polygpu::wmma

namespace nvcuda::wmma {

template <class Use, int Rows, int Columns, int Depth, class Type, class Layout = void> struct alignas(8) fragment {
    static_assert((Depth == 16 && Rows * Columns == 256 && Rows >= 8 && Columns >= 8) || (Rows == Columns && Rows == 2 * Depth && (Depth == 8 || Depth == 4)),
                  "a fragment is 16x16x16, 32x8x16 or 8x32x16, or 16x16x8 for tf32, or 8x8x4 for double");
    typedef Type element_type;
    typedef typename polygpu::wmma::Stored<Type>::type storage_element_type;
    enum { num_elements = polygpu::wmma::elements<Use, Rows, Columns, Depth, Type> };
    enum { num_storage_elements = num_elements };
    storage_element_type x[num_elements];
};

template <class Use, int Rows, int Columns, int Depth, class Type, class Layout>
POLYGPU_INLINE void fill_fragment(fragment<Use, Rows, Columns, Depth, Type, Layout>& all, const typename polygpu::wmma::Stored<Type>::type& value) {
#pragma unroll
    for (int i = 0; i < all.num_elements; i++) all.x[i] = value;
}

}  // namespace nvcuda::wmma

#if POLYGPU_CUDA
#include "polygpu/mma_nvidia.h"
#else
#include "polygpu/mma_portable.h"
#endif
