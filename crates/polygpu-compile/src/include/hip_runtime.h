// <hip/hip_runtime.h>: what HIP's device code has beyond CUDA's. hipRTC has most of it already.
#pragma once
#include "polygpu/maskless.h"
#include "polygpu/std/assert.h"
#include "polygpu/std/math.h"
#include "polygpu/std/stddef.h"
#include "polygpu/std/stdint.h"
#include "polygpu/std/types.h"

#define hipThreadIdx_x (threadIdx.x)
#define hipThreadIdx_y (threadIdx.y)
#define hipThreadIdx_z (threadIdx.z)
#define hipBlockIdx_x (blockIdx.x)
#define hipBlockIdx_y (blockIdx.y)
#define hipBlockIdx_z (blockIdx.z)
#define hipBlockDim_x (blockDim.x)
#define hipBlockDim_y (blockDim.y)
#define hipBlockDim_z (blockDim.z)
#define hipGridDim_x (gridDim.x)
#define hipGridDim_y (gridDim.y)
#define hipGridDim_z (gridDim.z)

#if !POLYGPU_ROCM
#define HIP_DYNAMIC_SHARED(Type, name) extern __shared__ Type name[];
POLYGPU_YIELDING unsigned __lane_id() { return polygpu_lane_id(); }
#define POLYGPU_ADD(name)                                                                     \
    POLYGPU_YIELDING float name(float* address, float value) { return atomicAdd(address, value); } \
    POLYGPU_YIELDING double name(double* address, double value) { return atomicAdd(address, value); }
POLYGPU_ADD(unsafeAtomicAdd) POLYGPU_ADD(safeAtomicAdd)
#undef POLYGPU_ADD

#define POLYGPU_EXTREME(name, Real, Bits, to_bits, from_bits, beats)                          \
    POLYGPU_YIELDING Real name(Real* address, Real value) {             \
        Bits seen = to_bits(*(volatile Real*)address), expected;                              \
        while (value beats from_bits(expected = seen))                                        \
            if ((seen = atomicCAS((Bits*)address, expected, (Bits)to_bits(value))) == expected) break; \
        return from_bits(seen);                                                               \
    }
POLYGPU_EXTREME(atomicMax, float, unsigned, __float_as_uint, __uint_as_float, >)
POLYGPU_EXTREME(atomicMin, float, unsigned, __float_as_uint, __uint_as_float, <)
POLYGPU_EXTREME(atomicMax, double, unsigned long long, __double_as_longlong, __longlong_as_double, >)
POLYGPU_EXTREME(atomicMin, double, unsigned long long, __double_as_longlong, __longlong_as_double, <)
#undef POLYGPU_EXTREME
#endif

// HIP's vectors have arithmetic, element by element, among themselves and with a scalar.
namespace polygpu {
template <class Type> struct Vector {};
#define POLYGPU_VECTOR(Type, count) template <> struct Vector<Type> { typedef decltype(Type::x) Element; enum { size = count }; };
#define POLYGPU_VECTORS(name) POLYGPU_VECTOR(name##2, 2) POLYGPU_VECTOR(name##3, 3) POLYGPU_VECTOR(name##4, 4)
POLYGPU_VECTORS(char) POLYGPU_VECTORS(uchar) POLYGPU_VECTORS(short) POLYGPU_VECTORS(ushort)
POLYGPU_VECTORS(int) POLYGPU_VECTORS(uint) POLYGPU_VECTORS(float)
POLYGPU_VECTOR(double2, 2) POLYGPU_VECTOR(double3, 3) POLYGPU_VECTOR(longlong2, 2) POLYGPU_VECTOR(ulonglong2, 2)
#undef POLYGPU_VECTORS
#undef POLYGPU_VECTOR

template <class Type> POLYGPU_INLINE Type spread(typename Vector<Type>::Element value) {
    Type result;
    result.x = result.y = value;
    if constexpr (Vector<Type>::size > 2) result.z = value;
    if constexpr (Vector<Type>::size > 3) result.w = value;
    return result;
}
}
#define POLYGPU_TEMPLATE template <class Type, class Element = typename polygpu::Vector<Type>::Element> POLYGPU_INLINE
#define POLYGPU_SCALAR typename polygpu::Vector<Type>::Element
#define POLYGPU_OPERATOR(op)                                                                  \
    POLYGPU_TEMPLATE Type& operator op##=(Type& a, const Type& b) {                           \
        a.x op##= b.x, a.y op##= b.y;                                                         \
        if constexpr (polygpu::Vector<Type>::size > 2) a.z op##= b.z;                         \
        if constexpr (polygpu::Vector<Type>::size > 3) a.w op##= b.w;                         \
        return a;                                                                             \
    }                                                                                         \
    POLYGPU_TEMPLATE Type& operator op##=(Type& a, POLYGPU_SCALAR b) { return a op##= polygpu::spread<Type>(b); } \
    POLYGPU_TEMPLATE Type operator op(Type a, const Type& b) { return a op##= b; }            \
    POLYGPU_TEMPLATE Type operator op(Type a, POLYGPU_SCALAR b) { return a op##= b; }         \
    POLYGPU_TEMPLATE Type operator op(POLYGPU_SCALAR a, const Type& b) { return polygpu::spread<Type>(a) op b; }
POLYGPU_OPERATOR(+) POLYGPU_OPERATOR(-) POLYGPU_OPERATOR(*) POLYGPU_OPERATOR(/)
POLYGPU_TEMPLATE Type operator-(const Type& a) { return a * Element(-1); }
#undef POLYGPU_OPERATOR
#undef POLYGPU_SCALAR
#undef POLYGPU_TEMPLATE
