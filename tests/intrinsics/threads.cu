// What threads do together. A block has 128 of them, so two waves of 64 lanes.
#include "cases.h"
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

#define FULL 0xffffffff

KERNEL(warps) {
    unsigned u = (unsigned)a, lane = threadIdx.x % 32, offset = blockIdx.x % 32;
    int i = (int)a, is_same;
    CASE((int)warpSize)
#define WIDTHS(name, operand) CASE(name(FULL, u, operand)) CASE(name(FULL, a, operand, 16)) \
                              CASE(name(FULL, (float)i, operand, 4)) CASE(name(FULL, (double)i, operand, 1))
    WIDTHS(__shfl_sync, (int)b) WIDTHS(__shfl_up_sync, offset) WIDTHS(__shfl_down_sync, offset) WIDTHS(__shfl_xor_sync, offset)
    CASE(__ballot_sync(FULL, u & 1)) CASE(__any_sync(FULL, u % 29 == 1)) CASE(__all_sync(FULL, u % 29 != 1))
    CASE(__uni_sync(FULL, u % 29 == 1)) CASE(__match_any_sync(FULL, u % 5)) CASE(__match_any_sync(FULL, a & 0x300000001))
    CASE(__match_all_sync(FULL, u % 47 == 1, &is_same)) CASE(is_same)

    // Each warp splits into two sets of lanes that are not adjacent.
    unsigned odd = __ballot_sync(FULL, b & 1), mine = b & 1 ? odd : ~odd;
#define REDUCE(name, value) CASE(name(FULL, value)) CASE(name(mine, value))
    REDUCE(__reduce_add_sync, i) REDUCE(__reduce_min_sync, i) REDUCE(__reduce_max_sync, i)
    REDUCE(__reduce_add_sync, u) REDUCE(__reduce_min_sync, u) REDUCE(__reduce_max_sync, u)
    REDUCE(__reduce_and_sync, u | 0xfff0) REDUCE(__reduce_or_sync, u & 0xf000f) REDUCE(__reduce_xor_sync, u)
    CASE(__ballot_sync(mine, u & 2)) CASE(__match_any_sync(mine, u % 3)) CASE(__shfl_sync(mine, u, __ffs(mine) - 1))

    // The two warps of a wave take different branches.
    CASE(threadIdx.x / 32 % 2 ? __shfl_sync(FULL, u, 3) : __ballot_sync(FULL, lane > u % 32))
    CASE(__syncthreads_count(u & 1)) CASE(__syncthreads_or(u % 101 == 1)) CASE(__syncthreads_and(u % 101 != 1))
}

struct Wide { Word first; unsigned second; };

KERNEL(groups) {
    unsigned u = (unsigned)a;
    int i = (int)a >> 8, is_same;
    cg::thread_block block = cg::this_thread_block();
    cg::grid_group grid = cg::this_grid();
    CASE(block.thread_rank()) CASE(block.size()) CASE(block.num_threads()) CASE(block.group_index().x)
    CASE(block.thread_index().x) CASE(block.dim_threads().x) CASE(grid.thread_rank()) CASE(grid.size())
    CASE(grid.block_rank()) CASE(grid.num_blocks()) CASE(grid.dim_blocks().x)

#define COMMON(group)                                                                         \
    CASE(group.thread_rank()) CASE(group.size()) CASE(group.shfl(a, (unsigned)b % group.size())) \
    CASE(group.any(u % 7 == 1)) CASE(group.all(u % 7 != 1)) CASE((unsigned)group.ballot(u & 1)) \
    CASE((unsigned)group.match_any(u % 3)) CASE((unsigned)group.match_all(u % 11 == 1, is_same)) CASE(is_same) \
    CASE(cg::reduce(group, i, cg::plus<int>())) CASE(cg::reduce(group, u, cg::less<unsigned>())) \
    CASE(cg::reduce(group, (float)i, cg::greater<float>())) CASE(cg::reduce(group, a, cg::bit_xor<Word>())) \
    CASE(cg::reduce(group, u | 0xff0, cg::bit_and<unsigned>())) CASE(cg::reduce(group, i & 0x1011, cg::bit_or<int>())) \
    CASE(cg::inclusive_scan(group, i)) CASE(cg::exclusive_scan(group, i))                     \
    CASE(cg::inclusive_scan(group, u, cg::greater<unsigned>()))
#define TILE(tile)                                                                            \
    COMMON(tile) CASE(tile.meta_group_rank()) CASE(tile.meta_group_size()) CASE(tile.shfl_up(u, 3)) \
    CASE(tile.shfl_down(a, 2)) CASE(tile.shfl_xor(Wide{a, u}, 1).second)
    auto warp = cg::tiled_partition<32>(block);
    cg::thread_block_tile<8> eighth = cg::tiled_partition<8>(block);
    auto quad = cg::tiled_partition<4>(warp);
    TILE(warp) TILE(eighth) TILE(quad)

    cg::coalesced_group side = cg::binary_partition(warp, b & 1), labelled = cg::labeled_partition(warp, (int)(c % 3));
    COMMON(side) COMMON(labelled)
    cg::thread_group any_group = cg::tiled_partition(block, 16);
    CASE(any_group.thread_rank()) CASE(any_group.size())
    CASE(cg::invoke_one_broadcast(warp, [] { return blockIdx.x; }))

    __shared__ Word first[128], second[128];
    first[block.thread_rank()] = a;
    cg::sync(block);
    cg::memcpy_async(block, second, first, sizeof first);
    cg::wait(block);
    CASE(second[127 - block.thread_rank()])
}

// The old value and the new.
#define ATOMIC(Type, name, ...) CASE((*(Type*)own = (Type)a, old = bits(name((Type*)own, __VA_ARGS__)), both(old, bits(*(Type*)own))))
#define SCOPES(Type, name, ...) ATOMIC(Type, name, __VA_ARGS__) ATOMIC(Type, name##_block, __VA_ARGS__) \
                                ATOMIC(Type, name##_system, __VA_ARGS__)

KERNEL(memory) {
    Word old;
#define INTEGER(Type) SCOPES(Type, atomicAdd, (Type)b) SCOPES(Type, atomicExch, (Type)b) SCOPES(Type, atomicMin, (Type)b) \
                      SCOPES(Type, atomicMax, (Type)b) SCOPES(Type, atomicAnd, (Type)b) SCOPES(Type, atomicOr, (Type)b) \
                      SCOPES(Type, atomicXor, (Type)b) SCOPES(Type, atomicCAS, (Type)(c & 1 ? a : c), (Type)b)
    INTEGER(int) INTEGER(unsigned) INTEGER(Word)
    SCOPES(int, atomicSub, (int)b) SCOPES(unsigned, atomicSub, (unsigned)b)
    SCOPES(unsigned, atomicInc, (unsigned)b) SCOPES(unsigned, atomicDec, (unsigned)b)
    ATOMIC(long long, atomicMin, (long long)b) ATOMIC(long long, atomicMax, (long long)b)
    ATOMIC(unsigned short, atomicCAS, (unsigned short)(c & 1 ? a : c), (unsigned short)b)
    SCOPES(float, atomicAdd, (float)b) SCOPES(double, atomicAdd, (double)b) ATOMIC(float, atomicExch, (float)b)

    float4 values = make_float4((short)a, (short)b, (short)c, 1);
#define THROUGH(store, load) CASE((store((char*)own, (char)b), __threadfence(), load((char*)own))) \
                             CASE((store(own, b), __threadfence(), load(own))) \
                             CASE((store((float4*)own, values), __threadfence(), load((float4*)own)))
    THROUGH(__stwb, __ldca) THROUGH(__stcg, __ldcg) THROUGH(__stcs, __ldcs) THROUGH(__stwt, __ldcv) THROUGH(__stwb, __ldlu)
    CASE(__ldg(own + 3))
#if __CUDA_ARCH__ >= 900
    CASE(atomicAdd((float4*)own, values)) CASE(atomicAdd((float2*)own, make_float2(1, 2))) CASE(*(float4*)own)
#endif
}
