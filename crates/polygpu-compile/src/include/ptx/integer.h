// PTX's arithmetic on integers and bits. What would overflow is computed unsigned.
#pragma once
#include "polygpu/intrinsics.h"
#include "polygpu/ptx/registers.h"
#include "polygpu/simd.h"

namespace polygpu::ptx {

// A subtraction adds the complement, so as on NVIDIA's cards its flag is set if nothing is borrowed.
template <Mode mode, class Type> POLYGPU_INLINE Type add_carrying(Type a, Type b, bool carried, bool& carry) {
    BitsOf<Type> sum;
    bool first = __builtin_add_overflow(bits_in(a), bits_in(b), &sum);
    bool second = __builtin_add_overflow(sum, BitsOf<Type>(carried), &sum);
    if (mode & dot_cc) carry = first | second;
    return sum;
}

template <class Type, size_t Bytes> using Resized = Choose<has_sign<Type>, Signed<Bytes>, Unsigned<Bytes>>;
template <class Type, Mode mode> using Product = Resized<Type, sizeof(Type) * (mode & dot_wide ? 2 : 1)>;

template <Mode mode, class Type> POLYGPU_INLINE Product<Type, mode> product(Type a, Type b) {
    if constexpr (!(mode & dot_hi)) return u64(a) * u64(b);
    else if constexpr (sizeof a < 8) return u64(a) * u64(b) >> width_of<Type>;
    else return has_sign<Type> ? __mul64hi(a, b) : __umul64hi(a, b);
}

template <Mode mode, class Type> POLYGPU_INLINE Type product24(Type a, Type b) {
    return u64(Type(u32(a) << 8) >> 8) * u64(Type(u32(b) << 8) >> 8) >> (mode & dot_hi ? 16 : 0);
}

// A CPU would trap at the two divisions that have no result.
template <class Type> POLYGPU_INLINE Type quotient(Type a, Type b) {
    return b == 0 ? Type(-1) : has_sign<Type> && b == Type(-1) ? Type(0 - u64(a)) : Type(a / b);
}

template <Mode mode, class Type> POLYGPU_INLINE Type rectified(Type a) { return mode & dot_relu && !(a > 0) ? 0 : a; }

// A register holds several integers, of the types `First` and `Second`.
template <Mode mode, class Part, class First, class Second, class Operation>
POLYGPU_INLINE u32 video(Operation operation, u32 a, u32 b, u32 sum) {
    u32 parts = 0;
    for (u32 shift = 0; shift < 32; shift += width_of<Part>) {
        s32 value = operation(First(a >> shift), Second(b >> shift));
        sum += value;
        parts |= u32(bits_in(mode & dot_sat ? clamp_to<Part>(value) : Part(value))) << shift;
    }
    return mode & dot_add ? sum : parts;
}
#define POLYGPU_VIDEO_OF(name, count)                                                         \
    template <Mode mode, class... Types> POLYGPU_INLINE u32 name##count(u32 a, u32 b, u32 c) { \
        return video<mode, Resized<Types, 4 / count>...>(name, a, b, c);                      \
    }
#define POLYGPU_VIDEO(name, value)                                                            \
    __device__ inline s32 name(s32 a, s32 b) { return value; }                                \
    POLYGPU_VIDEO_OF(name, 2) POLYGPU_VIDEO_OF(name, 4)
POLYGPU_VIDEO(vadd, a + b) POLYGPU_VIDEO(vsub, a - b) POLYGPU_VIDEO(vavrg, (a + b + (a + b >= 0)) >> 1)
POLYGPU_VIDEO(vabsdiff, a < b ? b - a : a - b) POLYGPU_VIDEO(vmin, a < b ? a : b) POLYGPU_VIDEO(vmax, a > b ? a : b)
#undef POLYGPU_VIDEO
#undef POLYGPU_VIDEO_OF

// The sum of `count` products, of a part of `a` and a byte of `b`.
template <int count, class First, class Second> POLYGPU_INLINE u32 dot(First a, Second b, u32 sum) {
    for (int i = 0; i < count; i++) sum += Resized<First, 4 / count>(a >> 32 / count * i) * Resized<Second, 1>(b >> 8 * i);
    return sum;
}
template <class First, class Second> POLYGPU_INLINE u32 dot4(First a, Second b, u32 sum) {
    if constexpr (same<First, Second>) return __dp4a(a, b, First(sum));
    else return dot<4>(a, b, sum);
}
template <class First, class Second> POLYGPU_INLINE u32 dot2(First a, Second b, u32 sum) { return dot<2>(a, b, sum); }

template <class Type> POLYGPU_INLINE u32 leading_zeros(Type a) { return sizeof a == 4 ? __clz(a) : __clzll(a); }

template <Mode mode, class Type> POLYGPU_INLINE u32 find_top_bit(Type a) {
    u32 zeros = leading_zeros(has_sign<Type> && s64(a) < 0 ? Type(~a) : a);
    return zeros == width_of<Type> ? ~0u : mode & dot_shiftamt ? zeros : width_of<Type> - 1 - zeros;
}

// A shift by the whole width or more leaves nothing but the sign.
template <class Type> POLYGPU_INLINE Type shift_left(Type a, u32 count) {
    return count < width_of<Type> ? Type(+bits_in(a) << count) : 0;
}
template <class Type> POLYGPU_INLINE Type shift_right(Type a, u32 count) {
    return count < width_of<Type> ? a >> count : has_sign<Type> ? a >> (width_of<Type> - 1) : 0;
}
template <Mode mode> POLYGPU_INLINE u32 limited(u32 count) { return mode & dot_clamp ? (count < 32 ? count : 32) : count % 32; }

template <class Type> POLYGPU_INLINE Type extract_field(Type a, u32 start, u32 length) {
    u32 spare = length < width_of<Type> ? width_of<Type> - length : 0;
    return shift_right(shift_left(shift_right(a, start), spare), spare);
}
template <class Type> POLYGPU_INLINE Type insert_field(Type field, Type into, u32 start, u32 length) {
    Type mask = shift_left(Type(~shift_left(~Type(0), length)), start);
    return (into & ~mask) | (shift_left(field, start) & mask);
}

// `table` has a bit for each of the eight cases. It is a constant, so most of this folds away.
POLYGPU_INLINE u32 look_up(u32 a, u32 b, u32 c, u32 table) {
    auto pick = [](u32 by, u32 yes, u32 no) { return (by & yes) | (~by & no); };
    auto of_a = [&](int at) { return pick(a, 0 - (table >> (at + 4) & 1), 0 - (table >> at & 1)); };
    return pick(c, pick(b, of_a(3), of_a(1)), pick(b, of_a(2), of_a(0)));
}

// The top bit of a selector asks for the byte's sign in all its bits.
POLYGPU_INLINE u32 permute(u32 a, u32 b, u32 selectors) {
    u32 bytes = __byte_perm(a, b, selectors), signs = 0;
    for (int i = 0; i < 4; i++) signs |= (selectors >> (4 * i + 3) & 1) * 0xff << 8 * i;
    return (bytes & ~signs) | ((bytes >> 7 & 0x01010101) * 0xff & signs);
}
constexpr u64 selectors_f4e = 0x6543'5432'4321'3210, selectors_b4e = 0x0123'7012'6701'5670;
constexpr u64 selectors_rc8 = 0x3333'2222'1111'0000, selectors_rc16 = 0x3232'1010'3232'1010;
constexpr u64 selectors_ecl = 0x3333'3222'3211'3210, selectors_ecr = 0x3210'2210'1110'0000;

}  // namespace polygpu::ptx
