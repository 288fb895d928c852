// CUB's primitives of a warp and of a block, which has 128 threads.
#include "cases.h"
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

// `x * times + plus`. Putting two together does not commute.
struct Line { unsigned times, plus, spare; };
struct Then { __device__ Line operator()(Line f, Line g) const { return {f.times * g.times, f.plus * g.times + g.plus, f.spare ^ g.spare}; } };
__device__ Word bits(Line f) { return both(both(f.times, f.plus), f.spare); }

struct Running {
    int sum;
    __device__ int operator()(int total) { int before = sum; sum += total; return before; }
};
struct RunningLine {
    Line all;
    __device__ Line operator()(Line total) { Line before = all; all = Then()(all, total); return before; }
};

// Runs the statements with `it` as the primitive. They leave their result in `d`, where they are `defined`.
#define WITH(Primitive, defined, ...)                                                         \
    { __shared__ Primitive::TempStorage storage[Primitive##_count]; Word d = 0;               \
      { Primitive it(storage[threadIdx.x * Primitive##_count / 128]); __VA_ARGS__; }          \
      __syncthreads(); recorder.record(defined ? d : 0, 0, #Primitive " " #__VA_ARGS__); }
#define PRIMITIVE(name, count, ...) typedef cub::__VA_ARGS__ name; constexpr int name##_count = count;

PRIMITIVE(WarpSums, 4, WarpReduce<int>) PRIMITIVE(GroupLines, 16, WarpReduce<Line, 8>)
PRIMITIVE(WarpScans, 4, WarpScan<int>) PRIMITIVE(GroupScans, 8, WarpScan<Line, 16>)
PRIMITIVE(Sums, 1, BlockReduce<float, 128>) PRIMITIVE(Lines, 1, BlockReduce<Line, 128, cub::BLOCK_REDUCE_RAKING>)
PRIMITIVE(Pairs, 1, BlockReduce<cub::KeyValuePair<int, int>, 128>)
PRIMITIVE(Scans, 1, BlockScan<int, 128>) PRIMITIVE(LineScans, 1, BlockScan<Line, 128, cub::BLOCK_SCAN_WARP_SCANS>)
PRIMITIVE(Loads, 1, BlockLoad<Word, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>) PRIMITIVE(StripedLoads, 1, BlockLoad<Word, 128, 4, cub::BLOCK_LOAD_STRIPED>)
PRIMITIVE(Stores, 1, BlockStore<Word, 128, 4, cub::BLOCK_STORE_WARP_TRANSPOSE>) PRIMITIVE(DirectStores, 1, BlockStore<Word, 128, 4>)
PRIMITIVE(StripedStores, 1, BlockStore<Word, 128, 4, cub::BLOCK_STORE_STRIPED>)

KERNEL(primitives) {
    unsigned rank = threadIdx.x;
    int i = (int)a >> 12, valid = 1 + blockIdx.x * 37 % 128, x, total, two[2] = {i, (int)b >> 12}, out[2];
    Line f = {(unsigned)a | 1, (unsigned)b, (unsigned)c}, g, all, first = {3, 5, 7}, lines[2] = {f, first};
    float whole[2] = {float(i % 100), float(two[1] % 100)};

    WITH(WarpSums, rank % 32 == 0, d = it.Sum(i)) WITH(WarpSums, rank % 32 == 0, d = it.Sum(i, 1 + valid % 32))
    WITH(GroupLines, rank % 8 == 0, d = bits(it.Reduce(f, Then())))
    WITH(WarpScans, true, it.InclusiveSum(i, x); d = x) WITH(WarpScans, true, it.ExclusiveSum(i, x, total); d = both(x, total))
    WITH(GroupScans, true, it.ExclusiveScan(f, g, first, Then(), all); d = both(bits(g), bits(all))) WITH(WarpScans, true, d = it.Broadcast(i, 5))

    WITH(Sums, rank == 0, d = bits(it.Sum(whole[0], valid))) WITH(Sums, rank == 0, d = bits(it.Sum(whole)))
    WITH(Lines, rank == 0, d = bits(it.Reduce(f, Then())))
    WITH(Pairs, rank == 0, d = it.Reduce(cub::KeyValuePair<int, int>(rank, i % 7), cub::ArgMax()).key)
    WITH(Scans, true, it.ExclusiveSum(i, x); d = x) WITH(Scans, true, it.InclusiveSum(two, out, total); d = both(both(out[0], out[1]), total))
    WITH(Scans, true, it.ExclusiveSum(i, x, total); d = both(x, total))
    WITH(Scans, true, Running sum = {9}; it.ExclusiveSum(two, out, sum); __syncthreads(); it.InclusiveSum(i, x, sum); d = both(out[1], x))
    WITH(LineScans, true, it.InclusiveScan(f, g, Then()); d = bits(g))
    WITH(LineScans, true, Then then; it.ExclusiveScan(f, g, first, then); d = bits(g))
    WITH(LineScans, true, RunningLine before = {first}; it.ExclusiveScan(f, g, Then(), before); d = bits(g))
    WITH(LineScans, true, RunningLine before = {first}; it.InclusiveScan(lines, lines, Then(), before); d = both(bits(lines[0]), bits(lines[1])))

    Word items[4] = {a, b, c, ~a}, *tile = own - 4 * rank;
#define DIGEST(of) d = both(both(of[0], of[1]), both(of[2], of[3]))
    WITH(DirectStores, true, it.Store(tile, items); __syncthreads(); DIGEST(own))
    WITH(StripedLoads, true, it.Load(tile, items); DIGEST(items))
    WITH(Stores, true, it.Store(tile, items, 3 * valid); __syncthreads(); DIGEST(own))
    WITH(Loads, true, it.Load(tile, items, 4 * valid - 1, 77); DIGEST(items))
    WITH(StripedStores, true, it.Store(tile, items); __syncthreads(); DIGEST(own))
}
