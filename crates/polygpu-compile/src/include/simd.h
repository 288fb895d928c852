// CUDA's operations on the bytes and half-words of an integer, for the compilers that lack them.
#pragma once

namespace polygpu {

// Lane number `index` of `word`, where a lane is a `Lane`.
template <class Lane> POLYGPU_INLINE int lane_of(unsigned word, int index) {
    return (Lane)(word >> 8 * sizeof(Lane) * index);
}

template <class Lane, class Operation> POLYGPU_INLINE unsigned each_lane(unsigned a, unsigned b, unsigned c, Operation operation) {
    constexpr int bits = 8 * sizeof(Lane);
    unsigned result = 0;
#pragma unroll
    for (int index = 0; index < 32 / bits; index++) {
        unsigned lane = operation(lane_of<Lane>(a, index), lane_of<Lane>(b, index), lane_of<Lane>(c, index));
        result |= (lane & ((1u << bits) - 1)) << bits * index;
    }
    return result;
}

template <class Lane> POLYGPU_INLINE int clamp_to(int value) {
    constexpr bool is_signed = Lane(-1) < 0;
    constexpr int most = (1 << (8 * sizeof(Lane) - is_signed)) - 1, least = is_signed ? -most - 1 : 0;
    return value < least ? least : value > most ? most : value;
}

template <class Lane> POLYGPU_INLINE unsigned sum_of_distances(unsigned a, unsigned b) {
    unsigned sum = 0;
    for (int index = 0; index < int(4 / sizeof(Lane)); index++)
        sum += abs(lane_of<Lane>(a, index) - lane_of<Lane>(b, index));
    return sum;
}

// `c` and the products of the first `count` lanes.
template <class Left, class Right> POLYGPU_INLINE unsigned dot(unsigned a, unsigned b, unsigned c, int count) {
    for (int index = 0; index < count; index++) c += lane_of<Left>(a, index) * lane_of<Right>(b, index);
    return c;
}

template <class Two> POLYGPU_INLINE unsigned pack_2(Two a) { return (a.x & 0xffffu) | (a.y & 0xffffu) << 16; }
template <class Four> POLYGPU_INLINE unsigned pack_4(Four a) {
    return (a.x & 0xffu) | (a.y & 0xffu) << 8 | (a.z & 0xffu) << 16 | (a.w & 0xffu) << 24;
}

}  // namespace polygpu

// `result` is an expression of the lanes `x` and `y`, as ints, and of their type `Lane`.
#define POLYGPU_LANES(Type, ...)                                                              \
    using Lane = Type;                                                                        \
    return polygpu::each_lane<Lane>(a, b, c, [](int x, int y, int z) -> int { return (void)y, (void)z, __VA_ARGS__; });
#define POLYGPU_UNARY(name, result)                                                           \
    POLYGPU_YIELDING unsigned name##2(unsigned a) { unsigned b = 0, c = 0; POLYGPU_LANES(short, result) } \
    POLYGPU_YIELDING unsigned name##4(unsigned a) { unsigned b = 0, c = 0; POLYGPU_LANES(signed char, result) }
#define POLYGPU_BINARY(name, sign, result)                                                    \
    POLYGPU_YIELDING unsigned name##2(unsigned a, unsigned b) { unsigned c = 0; POLYGPU_LANES(sign short, result) } \
    POLYGPU_YIELDING unsigned name##4(unsigned a, unsigned b) { unsigned c = 0; POLYGPU_LANES(sign char, result) }
#define POLYGPU_EITHER_SIGN(name, result) POLYGPU_BINARY(name##s, signed, result) POLYGPU_BINARY(name##u, unsigned, result)
#define POLYGPU_ORDER(name, op) POLYGPU_EITHER_SIGN(__vcmp##name, -(x op y)) POLYGPU_EITHER_SIGN(__vset##name, x op y)

POLYGPU_UNARY(__vabs, abs(x)) POLYGPU_UNARY(__vabsss, polygpu::clamp_to<Lane>(abs(x)))
POLYGPU_UNARY(__vneg, -x) POLYGPU_UNARY(__vnegss, polygpu::clamp_to<Lane>(-x))
POLYGPU_BINARY(__vadd, unsigned, x + y) POLYGPU_BINARY(__vsub, unsigned, x - y)
POLYGPU_BINARY(__vaddss, signed, polygpu::clamp_to<Lane>(x + y)) POLYGPU_BINARY(__vaddus, unsigned, polygpu::clamp_to<Lane>(x + y))
POLYGPU_BINARY(__vsubss, signed, polygpu::clamp_to<Lane>(x - y)) POLYGPU_BINARY(__vsubus, unsigned, polygpu::clamp_to<Lane>(x - y))
POLYGPU_BINARY(__vhaddu, unsigned, (x + y) >> 1)
// An average rounds away from zero.
POLYGPU_EITHER_SIGN(__vavg, (x + y + (x + y >= 0)) >> 1)
POLYGPU_EITHER_SIGN(__vabsdiff, abs(x - y))
POLYGPU_EITHER_SIGN(__vmin, x < y ? x : y) POLYGPU_EITHER_SIGN(__vmax, x > y ? x : y)
POLYGPU_BINARY(__vcmpeq, unsigned, -(x == y)) POLYGPU_BINARY(__vseteq, unsigned, x == y)
POLYGPU_BINARY(__vcmpne, unsigned, -(x != y)) POLYGPU_BINARY(__vsetne, unsigned, x != y)
POLYGPU_ORDER(lt, <) POLYGPU_ORDER(le, <=) POLYGPU_ORDER(gt, >) POLYGPU_ORDER(ge, >=)

POLYGPU_YIELDING unsigned __vsads2(unsigned a, unsigned b) { return polygpu::sum_of_distances<short>(a, b); }
POLYGPU_YIELDING unsigned __vsads4(unsigned a, unsigned b) { return polygpu::sum_of_distances<signed char>(a, b); }
#if POLYGPU_ROCM
POLYGPU_YIELDING unsigned __vsadu2(unsigned a, unsigned b) { return __builtin_amdgcn_sad_u16(a, b, 0); }
POLYGPU_YIELDING unsigned __vsadu4(unsigned a, unsigned b) { return __builtin_amdgcn_sad_u8(a, b, 0); }
#else
POLYGPU_YIELDING unsigned __vsadu2(unsigned a, unsigned b) { return polygpu::sum_of_distances<unsigned short>(a, b); }
POLYGPU_YIELDING unsigned __vsadu4(unsigned a, unsigned b) { return polygpu::sum_of_distances<unsigned char>(a, b); }
#endif

// The operations for dynamic programming: the extreme of three, or of a sum and a third. Those that
// end in `_relu` give at least zero, and those with a `b` also say whether the first operand won.
#define POLYGPU_TERNARY(name, result)                                                         \
    POLYGPU_YIELDING int name##_s32(int x, int y, int z) { using Lane = int; return (Lane)result; } \
    POLYGPU_YIELDING unsigned name##_u32(unsigned x, unsigned y, unsigned z) { using Lane = unsigned; return (Lane)result; } \
    POLYGPU_YIELDING unsigned name##_s16x2(unsigned a, unsigned b, unsigned c) { POLYGPU_LANES(short, result) } \
    POLYGPU_YIELDING unsigned name##_u16x2(unsigned a, unsigned b, unsigned c) { POLYGPU_LANES(unsigned short, result) } \
    POLYGPU_YIELDING int name##_s32_relu(int a, int b, int c) { return max(name##_s32(a, b, c), 0); } \
    POLYGPU_YIELDING unsigned name##_s16x2_relu(unsigned a, unsigned b, unsigned c) { return __vmaxs2(name##_s16x2(a, b, c), 0); }
#define POLYGPU_WINNER(name, op, suffix, Type, Lane)                                          \
    POLYGPU_YIELDING Type __vib##name##_##suffix##32(Type a, Type b, bool* won) { return (*won = a op b) ? a : b; } \
    POLYGPU_YIELDING unsigned __vib##name##_##suffix##16x2(unsigned a, unsigned b, bool* high_won, bool* low_won) { \
        *low_won = (Lane)a op (Lane)b, *high_won = (Lane)(a >> 16) op (Lane)(b >> 16);        \
        return __v##name##suffix##2(a, b);                                                    \
    }
#define POLYGPU_EXTREME(name, op)                                                             \
    POLYGPU_TERNARY(__vi##name##3, name(name(x, y), z))                                       \
    POLYGPU_TERNARY(__viadd##name, name(decltype(z)(Lane((unsigned)x + y)), z))               \
    POLYGPU_YIELDING int __vi##name##_s32_relu(int a, int b) { return max(name(a, b), 0); }   \
    POLYGPU_YIELDING unsigned __vi##name##_s16x2_relu(unsigned a, unsigned b) { return __vmaxs2(__v##name##s2(a, b), 0); } \
    POLYGPU_WINNER(name, op, s, int, short) POLYGPU_WINNER(name, op, u, unsigned, unsigned short)
POLYGPU_EXTREME(min, <=) POLYGPU_EXTREME(max, >=)

// Dot products.
POLYGPU_YIELDING int __dp4a(int a, int b, int c) {
#if __has_builtin(__builtin_amdgcn_sdot4)
    return __builtin_amdgcn_sdot4(a, b, c, false);
#elif __has_builtin(__builtin_amdgcn_sudot4)
    return __builtin_amdgcn_sudot4(true, a, true, b, c, false);
#else
    return polygpu::dot<signed char, signed char>(a, b, c, 4);
#endif
}
POLYGPU_YIELDING unsigned __dp4a(unsigned a, unsigned b, unsigned c) {
#if __has_builtin(__builtin_amdgcn_udot4)
    return __builtin_amdgcn_udot4(a, b, c, false);
#else
    return polygpu::dot<unsigned char, unsigned char>(a, b, c, 4);
#endif
}
#define POLYGPU_DOTS(Word, sign, Shorts, Bytes)                                               \
    POLYGPU_YIELDING Word __dp2a_lo(Word a, Word b, Word c) { return polygpu::dot<sign short, sign char>(a, b, c, 2); } \
    POLYGPU_YIELDING Word __dp2a_hi(Word a, Word b, Word c) { return __dp2a_lo(a, b >> 16, c); } \
    POLYGPU_YIELDING Word __dp2a_lo(Shorts a, Bytes b, Word c) { return __dp2a_lo((Word)polygpu::pack_2(a), (Word)polygpu::pack_4(b), c); } \
    POLYGPU_YIELDING Word __dp2a_hi(Shorts a, Bytes b, Word c) { return __dp2a_hi((Word)polygpu::pack_2(a), (Word)polygpu::pack_4(b), c); } \
    POLYGPU_YIELDING Word __dp4a(Bytes a, Bytes b, Word c) { return __dp4a((Word)polygpu::pack_4(a), (Word)polygpu::pack_4(b), c); }
POLYGPU_DOTS(int, signed, short2, char4)
POLYGPU_DOTS(unsigned, unsigned, ushort2, uchar4)

#undef POLYGPU_LANES
#undef POLYGPU_UNARY
#undef POLYGPU_BINARY
#undef POLYGPU_EITHER_SIGN
#undef POLYGPU_ORDER
#undef POLYGPU_TERNARY
#undef POLYGPU_WINNER
#undef POLYGPU_EXTREME
#undef POLYGPU_DOTS
