#include "cases.h"

KERNEL(words) {
    unsigned u = (unsigned)a, v = (unsigned)b, w = (unsigned)c;
    int i = (int)a, j = (int)b, k = (int)c;
    CASE(__popc(u)) CASE(__popcll(a)) CASE(__clz(i)) CASE(__clzll(a)) CASE(__ffs(i)) CASE(__ffsll(a))
    CASE(__popc(u) - __popc(v) < 0) CASE(__brev(u)) CASE(__brevll(a)) CASE(__byte_perm(u, v, w))
    CASE(__fns(u, v % 32, k % 8))
    CASE(__funnelshift_l(u, v, w)) CASE(__funnelshift_lc(u, v, w % 40))
    CASE(__funnelshift_r(u, v, w)) CASE(__funnelshift_rc(u, v, w % 40))
    CASE(__hadd(i, j)) CASE(__rhadd(i, j)) CASE(__uhadd(u, v)) CASE(__urhadd(u, v))
    CASE(__mul24(i, j)) CASE(__umul24(u, v)) CASE(__mulhi(i, j)) CASE(__umulhi(u, v))
    CASE(__mul64hi(a, b)) CASE(__umul64hi(a, b)) CASE(__sad(i, j, w)) CASE(__usad(u, v, w))
    CASE(min(i, j)) CASE(max(u, v)) CASE(min(i, v)) CASE(max(a, b)) CASE(llmin(a, b)) CASE(umax(u, v))
    EACH_MODE(__int2float, i) EACH_MODE(__uint2float, u) EACH_MODE(__ll2float, a) EACH_MODE(__ull2float, a)
    EACH_MODE(__ll2double, a) EACH_MODE(__ull2double, a) CASE(__int2double_rn(i)) CASE(__uint2double_rn(u))

    short2 shorts = make_short2(i, i >> 16);
    ushort2 ushorts = make_ushort2(u, u >> 16);
    char4 chars = make_char4(j, j >> 8, j >> 16, j >> 24);
    uchar4 uchars = make_uchar4(v, v >> 8, v >> 16, v >> 24);
    CASE(__dp4a(i, j, k)) CASE(__dp4a(u, v, w)) CASE(__dp4a(chars, chars, k)) CASE(__dp4a(uchars, uchars, w))
#define DOT(name) CASE(name(i, j, k)) CASE(name(u, v, w)) CASE(name(shorts, chars, k)) CASE(name(ushorts, uchars, w))
    DOT(__dp2a_lo) DOT(__dp2a_hi)
}

KERNEL(packed) {
    unsigned u = (unsigned)a, v = (unsigned)b, w = (unsigned)c;
#define UNARY(name) CASE(name##2(u)) CASE(name##4(u))
#define BINARY(name) CASE(name##2(u, v)) CASE(name##4(u, v))
#define EITHER_SIGN(name) BINARY(name##s) BINARY(name##u)
#define ORDER(name) EITHER_SIGN(__vcmp##name) EITHER_SIGN(__vset##name)
    UNARY(__vabs) UNARY(__vabsss) UNARY(__vneg) UNARY(__vnegss)
    BINARY(__vadd) BINARY(__vaddss) BINARY(__vaddus) BINARY(__vsub) BINARY(__vsubss) BINARY(__vsubus) BINARY(__vhaddu)
    EITHER_SIGN(__vavg) EITHER_SIGN(__vabsdiff) EITHER_SIGN(__vsad) EITHER_SIGN(__vmin) EITHER_SIGN(__vmax)
    BINARY(__vcmpeq) BINARY(__vcmpne) BINARY(__vseteq) BINARY(__vsetne) ORDER(lt) ORDER(le) ORDER(gt) ORDER(ge)

    bool high, low;
#define TERNARY(name) CASE(name##_s32(u, v, w)) CASE(name##_u32(u, v, w)) CASE(name##_s16x2(u, v, w)) \
                      CASE(name##_u16x2(u, v, w)) CASE(name##_s32_relu(u, v, w)) CASE(name##_s16x2_relu(u, v, w))
#define WINNER(name) CASE(name##32(u, v, &low)) CASE(low) CASE(name##16x2(u, v, &high, &low)) CASE(2 * high + low)
#define EXTREME(name) TERNARY(__vi##name##3) TERNARY(__viadd##name) WINNER(__vib##name##_s) WINNER(__vib##name##_u) \
                      CASE(__vi##name##_s32_relu(u, v)) CASE(__vi##name##_s16x2_relu(u, v))
    EXTREME(min) EXTREME(max)
}
