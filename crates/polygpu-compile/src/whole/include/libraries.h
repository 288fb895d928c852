// What host code needs of the headers of NVIDIA's libraries: the names that a file has outside its
// device code, as in a `using` or in a member's signature.
#pragma once

#ifdef __cplusplus
namespace cooperative_groups {
class thread_group;
class thread_block;
class grid_group;
class cluster_group;
class coalesced_group;
template <unsigned Size, class Parent = void> class thread_block_tile;
}

namespace nvcuda::wmma {
struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision { struct tf32; }
enum layout_t { mem_row_major, mem_col_major };
template <class Use, int Rows, int Columns, int Depth, class Type, class Layout = void> class fragment;
}

// Host code may ask for the size of CUB's storage, so it reads the built-in header, which names these.
unsigned polygpu_lane_id();
unsigned __shfl_sync(unsigned, unsigned, int, int), __shfl_up_sync(unsigned, unsigned, int, int), __shfl_down_sync(unsigned, unsigned, int, int);
namespace cub {}
namespace thrust {}
#endif

typedef enum cudaDataType_t {
    CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_8I = 3, CUDA_C_32F = 4, CUDA_C_64F = 5,
    CUDA_R_8U = 8, CUDA_R_32I = 10, CUDA_R_16BF = 14, CUDA_R_8F_E4M3 = 28, CUDA_R_8F_E5M2 = 29,
} cudaDataType_t, cudaDataType;
