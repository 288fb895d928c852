// PTX's instructions for floats of 8 bits.
#pragma once
#include "polygpu/float8.h"
#include "polygpu/ptx/matrix.h"

namespace polygpu::ptx {

template <class Type, Mode mode> POLYGPU_INLINE u16 to_float8s(f32 low, f32 high) {
    auto one = [](f32 a) { return emulate_float8(mode & dot_relu && a <= 0 ? 0 : a, __NV_SATFINITE, same<Type, e4m3>); };
    return one(low) | one(high) << 8;
}

template <class Type> POLYGPU_INLINE f16x2 from_float8s(u16 pair) {
    return {join(emulate_float8_to_half(pair & 0xff, same<Type, e4m3>), emulate_float8_to_half(pair >> 8, same<Type, e4m3>))};
}

// Half holds each of their values, and the order of a sum's terms is free.
template <class First, class Second, class Sum, int Count>
POLYGPU_INLINE Vector<Sum, Count> multiply_float8s(Vector<u32, 4> a, Vector<u32, 2> b, Vector<Sum, Count> c) {
    Vector<u32, 8> rows;
    Vector<u32, 4> columns;
    for (int i = 0; i < 8; i++) rows.each[i] = from_float8s<First>(a.each[i % 4] >> i / 4 * 16).bits;
    for (int i = 0; i < 4; i++) columns.each[i] = from_float8s<Second>(b.each[i % 2] >> i / 2 * 16).bits;
    return multiply_add<0, Sum, f16, f16>(rows, columns, c);
}

}  // namespace polygpu::ptx
