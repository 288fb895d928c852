// CUB's reductions, scans, loads and stores of a block. Each has one algorithm, whichever is
// asked for. As with CUB, a barrier has to come between two uses of one `TempStorage`.
#pragma once
#include "polygpu/cub/warp.h"

namespace polygpu {

template <class Storage, int Width, int Height, int Depth> struct BlockPrimitive {
    struct TempStorage : cub::Uninitialized<Storage> {};
    POLYGPU_INLINE BlockPrimitive(TempStorage& given) : storage(given.Alias()) {}
    POLYGPU_INLINE BlockPrimitive() : storage(own().Alias()) {}

protected:
    static constexpr int threads = Width * Height * Depth, warps = (threads + 31) / 32;
    Storage& storage;
    int rank = cub::RowMajorTid(Width, Height, Depth);

    static POLYGPU_INLINE TempStorage& own() {
#if POLYGPU_CUDA || POLYGPU_ROCM || POLYGPU_HOST
        __shared__
#endif
        static TempStorage memory;
        return memory;
    }
};

// A value for each warp, and one more.
template <class Type, int Threads> struct PerWarp { Type each[(Threads + 31) / 32], first; };

template <class Type, int Count, class Operator> POLYGPU_INLINE Type fold(const Type* values, Operator combine) {
    Type all = values[0];
#pragma unroll
    for (int i = 1; i < Count; i++) all = combine(all, values[i]);
    return all;
}

}  // namespace polygpu

namespace cub {

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
enum BlockLoadAlgorithm { BLOCK_LOAD_DIRECT, BLOCK_LOAD_STRIPED, BLOCK_LOAD_VECTORIZE, BLOCK_LOAD_TRANSPOSE, BLOCK_LOAD_WARP_TRANSPOSE, BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED };
enum BlockStoreAlgorithm { BLOCK_STORE_DIRECT, BLOCK_STORE_STRIPED, BLOCK_STORE_VECTORIZE, BLOCK_STORE_TRANSPOSE, BLOCK_STORE_WARP_TRANSPOSE, BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED };

#define POLYGPU_PRIMITIVE(Name, ...)                                                          \
    class Name : public polygpu::BlockPrimitive<__VA_ARGS__, Width, Height, Depth> {          \
        typedef polygpu::BlockPrimitive<__VA_ARGS__, Width, Height, Depth> Base;              \
        using Base::rank; using Base::storage; using Base::threads; using Base::warps;        \
    public:                                                                                   \
        using Base::Base;

// Only the first thread gets the result.
template <class Type, int Width, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Height = 1, int Depth = 1, int = 0>
POLYGPU_PRIMITIVE(BlockReduce, polygpu::PerWarp<Type, Width * Height * Depth>)
    template <class Operator> POLYGPU_INLINE Type Reduce(Type value, Operator combine, int count = Width * Height * Depth) {
        count = count < threads ? count : threads;
        value = polygpu::LaneGroup<32>::reduce(value, combine, count == 32 * warps ? 32 : count - rank / 32 * 32);
        if (rank % 32 == 0) storage.each[rank / 32] = value;
        __syncthreads();
        if (rank == 0) {
#pragma unroll
            for (int warp = 1; warp < warps; warp++)
                if (32 * warp < count) value = combine(value, storage.each[warp]);
        }
        return value;
    }
    template <int Count, class Operator> POLYGPU_INLINE Type Reduce(Type (&values)[Count], Operator combine) {
        return Reduce(polygpu::fold<Type, Count>(values, combine), combine);
    }
    POLYGPU_INLINE Type Sum(Type value, int count = Width * Height * Depth) { return Reduce(value, cub::Sum(), count); }
    template <int Count> POLYGPU_INLINE Type Sum(Type (&values)[Count]) { return Reduce(values, cub::Sum()); }
};

template <class Type, int Width, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Height = 1, int Depth = 1, int = 0>
POLYGPU_PRIMITIVE(BlockScan, polygpu::PerWarp<Type, Width * Height * Depth>)
private:
    // Gives the block's total. `start` is nothing, a value that goes ahead of all, or a function of the
    // total that gives that value, which the first warp calls.
    template <bool Inclusive, int Count, class Operator, class Start>
    POLYGPU_INLINE Type scan(const Type* in, Type* out, Operator combine, Start* start) {
        Type upto = polygpu::LaneGroup<32>::scan(polygpu::fold<Type, Count>(in, combine), combine);
        Type before = polygpu::LaneGroup<32>::from_earlier(upto, 1);
        bool has_earlier = rank % 32;
        auto put_ahead = [&](const Type& value) { before = has_earlier ? Type(combine(value, before)) : value, has_earlier = true; };
        if (rank % 32 == 31 || rank == threads - 1) storage.each[rank / 32] = upto;
        __syncthreads();
        Type total = storage.each[0];
        if constexpr (warps >= 4 && threads % 32 == 0) {
            // Each warp scans the totals of all.
            typedef polygpu::LaneGroup<32> Totals;
            Type all = Totals::template scan<warps>(storage.each[Totals::rank() < warps ? Totals::rank() : 0], combine);
            Type earlier = Totals::from(all, rank < 32 ? 0 : rank / 32 - 1);
            if (rank >= 32) put_ahead(earlier);
            total = Totals::from(all, warps - 1);
        } else {
#pragma unroll
            for (int warp = 1; warp < warps; warp++) {
                if (warp == rank / 32) put_ahead(total);
                total = combine(total, storage.each[warp]);
            }
        }
        if constexpr (std::is_same<Start, Type>::value) {
            put_ahead(*start);
        } else if constexpr (!std::is_same<Start, NullType>::value) {
            if (rank < 32) {
                Type first = (*start)(total);
                if (rank == 0) storage.first = first;
            }
            __syncthreads();
            put_ahead(storage.first);
        }
#pragma unroll
        for (int i = 0; i < Count; i++) {
            Type next = has_earlier || i ? Type(combine(before, in[i])) : in[i];
            out[i] = Inclusive ? next : before, before = next;
        }
        return total;
    }
    template <bool Inclusive, int Count, class Operator> POLYGPU_INLINE Type scan(const Type* in, Type* out, Operator combine) {
        return scan<Inclusive, Count>(in, out, combine, (NullType*)nullptr);
    }

public:
// Each function is there for one value a thread, and for an array.
#define POLYGPU_BOTH(name, types, parameters, ...)                                            \
    template <int Count = 1 POLYGPU_LIST types> POLYGPU_INLINE void name(Type value, Type& result POLYGPU_LIST parameters) { \
        Type *in = &value, *out = &result;                                                    \
        __VA_ARGS__;                                                                          \
    }                                                                                         \
    template <int Count POLYGPU_LIST types> POLYGPU_INLINE void name(Type (&in)[Count], Type (&out)[Count] POLYGPU_LIST parameters) { __VA_ARGS__; }
#define POLYGPU_LIST(...) __VA_ARGS__
    POLYGPU_BOTH(InclusiveScan, (, class Operator), (, Operator combine), scan<true, Count>(in, out, combine))
    POLYGPU_BOTH(InclusiveScan, (, class Operator), (, Operator combine, Type& total), total = scan<true, Count>(in, out, combine))
    POLYGPU_BOTH(InclusiveScan, (, class Operator, class Start), (, Operator combine, Start& start), scan<true, Count>(in, out, combine, &start))
    POLYGPU_BOTH(ExclusiveScan, (, class Operator), (, Type first, Operator combine), scan<false, Count>(in, out, combine, &first))
    POLYGPU_BOTH(ExclusiveScan, (, class Operator), (, Type first, Operator combine, Type& total), total = scan<false, Count>(in, out, combine, &first))
    POLYGPU_BOTH(ExclusiveScan, (, class Operator, class Start, class = decltype(Type((*(Start*)0)(*(Type*)0)))), (, Operator combine, Start& start), scan<false, Count>(in, out, combine, &start))
    POLYGPU_BOTH(InclusiveSum, (), (), scan<true, Count>(in, out, Sum()))
    POLYGPU_BOTH(InclusiveSum, (), (, Type& total), total = scan<true, Count>(in, out, Sum()))
    POLYGPU_BOTH(InclusiveSum, (, class Start), (, Start& start), scan<true, Count>(in, out, Sum(), &start))
    POLYGPU_BOTH(ExclusiveSum, (), (), Type zero{}; scan<false, Count>(in, out, Sum(), &zero))
    POLYGPU_BOTH(ExclusiveSum, (), (, Type& total), Type zero{}; total = scan<false, Count>(in, out, Sum(), &zero))
    POLYGPU_BOTH(ExclusiveSum, (, class Start), (, Start& start), scan<false, Count>(in, out, Sum(), &start))
#undef POLYGPU_LIST
#undef POLYGPU_BOTH
};

// A thread's items follow each other in memory if they are blocked, and are `Threads` apart if striped.
#define POLYGPU_EACH_ITEM(place, ...) _Pragma("unroll") for (int i = 0; i < Count; i++) if (int at = place; at < valid) __VA_ARGS__;
#define POLYGPU_ARRANGEMENT(name, place, ...)                                                 \
    template <__VA_ARGS__, int Count, class From> POLYGPU_INLINE void LoadDirect##name(int rank, From from, Type (&items)[Count], int valid = 0x7fffffff) { \
        POLYGPU_EACH_ITEM(place, items[i] = from[at])                                         \
    }                                                                                         \
    template <__VA_ARGS__, int Count, class From, class Default> POLYGPU_INLINE void LoadDirect##name(int rank, From from, Type (&items)[Count], int valid, Default rest) { \
        for (Type& item : items) item = rest;                                                 \
        POLYGPU_EACH_ITEM(place, items[i] = from[at])                                         \
    }                                                                                         \
    template <__VA_ARGS__, int Count, class To> POLYGPU_INLINE void StoreDirect##name(int rank, To to, Type (&items)[Count], int valid = 0x7fffffff) { \
        POLYGPU_EACH_ITEM(place, to[at] = items[i])                                           \
    }
POLYGPU_ARRANGEMENT(Blocked, rank * Count + i, class Type)
POLYGPU_ARRANGEMENT(Striped, i * Threads + rank, int Threads, class Type)
#undef POLYGPU_ARRANGEMENT
#undef POLYGPU_EACH_ITEM

template <class Type, int Width, int Count, BlockLoadAlgorithm Algorithm = BLOCK_LOAD_DIRECT, int Height = 1, int Depth = 1, int = 0>
POLYGPU_PRIMITIVE(BlockLoad, NullType)
    template <class From, class... Limits> POLYGPU_INLINE void Load(From from, Type (&items)[Count], Limits... limits) {
        if constexpr (Algorithm == BLOCK_LOAD_STRIPED) LoadDirectStriped<threads>(rank, from, items, limits...);
        else LoadDirectBlocked(rank, from, items, limits...);
    }
};

// A GPU writes adjacent places at once, so with a transposing algorithm a warp's lanes trade their items first.
template <class Type, int Width, int Count, BlockStoreAlgorithm Algorithm = BLOCK_STORE_DIRECT, int Height = 1, int Depth = 1, int = 0,
          bool Trades = (Algorithm == BLOCK_STORE_TRANSPOSE || Algorithm == BLOCK_STORE_WARP_TRANSPOSE) && Count != 1 && Width * Height * Depth % 32 == 0>
POLYGPU_PRIMITIVE(BlockStore, Uninitialized<Type[Trades ? Width * Height * Depth * (Count | 1) : 1]>)
    template <class To> POLYGPU_INLINE void Store(To to, Type (&items)[Count], int valid = 0x7fffffff) {
        if constexpr (Trades) {
            // Rows of an odd length start in different banks.
            auto place = [this](int at) -> Type& { return storage.Alias()[at / Count * (Count | 1) + at % Count]; };
#pragma unroll
            for (int i = 0; i < Count; i++) place(rank * Count + i) = items[i];
            (__syncwarp)(polygpu::LaneGroup<32>::mask());
#pragma unroll
            for (int i = 0; i < Count; i++)
                if (int at = rank / 32 * 32 * Count + 32 * i + rank % 32; at < valid) to[at] = place(at);
        } else if constexpr (Algorithm == BLOCK_STORE_STRIPED) {
            StoreDirectStriped<threads>(rank, to, items, valid);
        } else {
            StoreDirectBlocked(rank, to, items, valid);
        }
    }
};

#undef POLYGPU_PRIMITIVE

}  // namespace cub
