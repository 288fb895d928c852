// CUB's reductions and scans of a warp, or of a part of one.
#pragma once
#include "polygpu/cub/basics.h"

namespace cub {

template <class Type, int Size = 32, int = 0> struct WarpReduce {
    struct TempStorage {};
    POLYGPU_INLINE WarpReduce(TempStorage&) {}

    template <class Operator> POLYGPU_INLINE Type Reduce(Type value, Operator combine, int count = Size) {
        return polygpu::LaneGroup<Size>::reduce(value, combine, count);
    }
    POLYGPU_INLINE Type Sum(Type value, int count = Size) { return Reduce(value, cub::Sum(), count); }
    POLYGPU_INLINE Type Max(Type value, int count = Size) { return Reduce(value, cub::Max(), count); }
    POLYGPU_INLINE Type Min(Type value, int count = Size) { return Reduce(value, cub::Min(), count); }
};

template <class Type, int Size = 32, int = 0> class WarpScan {
    typedef polygpu::LaneGroup<Size> Lanes;

public:
    struct TempStorage {};
    POLYGPU_INLINE WarpScan(TempStorage&) {}

    POLYGPU_INLINE Type Broadcast(Type value, unsigned source) { return Lanes::from(value, source); }

    template <class Operator> POLYGPU_INLINE void InclusiveScan(Type value, Type& out, Operator combine) { out = Lanes::scan(value, combine); }
    template <class Operator> POLYGPU_INLINE void InclusiveScan(Type value, Type& out, Operator combine, Type& total) {
        InclusiveScan(value, out, combine);
        total = Broadcast(out, Size - 1);
    }
    template <class Operator> POLYGPU_INLINE void Scan(Type value, Type& inclusive, Type& exclusive, Operator combine) {
        InclusiveScan(value, inclusive, combine);
        exclusive = Lanes::from_earlier(inclusive, 1);
    }
    template <class Operator> POLYGPU_INLINE void Scan(Type value, Type& inclusive, Type& exclusive, Type first, Operator combine) {
        Scan(value, inclusive, exclusive, combine);
        inclusive = combine(first, inclusive), exclusive = Lanes::rank() ? Type(combine(first, exclusive)) : first;
    }
    template <class Operator> POLYGPU_INLINE void ExclusiveScan(Type value, Type& out, Operator combine) { Scan(value, value, out, combine); }
    template <class Operator> POLYGPU_INLINE void ExclusiveScan(Type value, Type& out, Type first, Operator combine) { Scan(value, value, out, first, combine); }
    template <class Operator> POLYGPU_INLINE void ExclusiveScan(Type value, Type& out, Operator combine, Type& total) {
        Scan(value, value, out, combine);
        total = Broadcast(value, Size - 1);
    }
    template <class Operator> POLYGPU_INLINE void ExclusiveScan(Type value, Type& out, Type first, Operator combine, Type& total) {
        ExclusiveScan(value, out, combine, total);
        out = Lanes::rank() ? Type(combine(first, out)) : first;
    }

    POLYGPU_INLINE void InclusiveSum(Type value, Type& out) { InclusiveScan(value, out, Sum()); }
    POLYGPU_INLINE void InclusiveSum(Type value, Type& out, Type& total) { InclusiveScan(value, out, Sum(), total); }
    POLYGPU_INLINE void ExclusiveSum(Type value, Type& out) { ExclusiveScan(value, out, Type(), Sum()); }
    POLYGPU_INLINE void ExclusiveSum(Type value, Type& out, Type& total) { ExclusiveScan(value, out, Type(), Sum(), total); }
};

}  // namespace cub
