// CUDA's integer intrinsics, min and max, and conversions. The host backend has no others, and on
// AMD's cards they replace HIP's, some of which give other results or have other types.

#define POLYGPU_FUNCTION __device__ inline

#define POLYGPU_MIN_MAX(R, X, Y)                                                              \
    POLYGPU_FUNCTION R min(X x, Y y) { R a = x, b = y; return a < b ? a : b; }                \
    POLYGPU_FUNCTION R max(X x, Y y) { R a = x, b = y; return a > b ? a : b; }
#define POLYGPU_EACH_WIDTH(T)                                                                 \
    POLYGPU_MIN_MAX(T, T, T)                                                                  \
    POLYGPU_MIN_MAX(unsigned T, unsigned T, unsigned T)                                       \
    POLYGPU_MIN_MAX(unsigned T, unsigned T, T)                                                \
    POLYGPU_MIN_MAX(unsigned T, T, unsigned T)
POLYGPU_EACH_WIDTH(int)
POLYGPU_EACH_WIDTH(long)
POLYGPU_EACH_WIDTH(long long)

#define POLYGPU_FLOAT_MIN_MAX(R, X, Y)                                                        \
    POLYGPU_FUNCTION R min(X x, Y y) { return fmin(R(x), R(y)); }                             \
    POLYGPU_FUNCTION R max(X x, Y y) { return fmax(R(x), R(y)); }
POLYGPU_FLOAT_MIN_MAX(float, float, float)
POLYGPU_FLOAT_MIN_MAX(double, double, double)
POLYGPU_FLOAT_MIN_MAX(double, float, double)
POLYGPU_FLOAT_MIN_MAX(double, double, float)

#define POLYGPU_NAMED_MIN_MAX(prefix, T)                                                      \
    POLYGPU_FUNCTION T prefix##min(T x, T y) { return min(x, y); }                            \
    POLYGPU_FUNCTION T prefix##max(T x, T y) { return max(x, y); }
POLYGPU_NAMED_MIN_MAX(u, unsigned)
POLYGPU_NAMED_MIN_MAX(ll, long long)
POLYGPU_NAMED_MIN_MAX(ull, unsigned long long)

POLYGPU_FUNCTION int __popc(unsigned x) { return __builtin_popcount(x); }
POLYGPU_FUNCTION int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
POLYGPU_FUNCTION int __clz(int x) { return x ? __builtin_clz(x) : 32; }
POLYGPU_FUNCTION int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
POLYGPU_FUNCTION int __ffs(int x) { return __builtin_ffs(x); }
POLYGPU_FUNCTION int __ffsll(long long x) { return __builtin_ffsll(x); }

POLYGPU_FUNCTION unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
POLYGPU_FUNCTION int __mul24(int x, int y) {
    return int((long long)(int(unsigned(x) << 8) >> 8) * (int(unsigned(y) << 8) >> 8));
}
POLYGPU_FUNCTION int __hadd(int x, int y) { return ((long long)x + y) >> 1; }
POLYGPU_FUNCTION int __rhadd(int x, int y) { return ((long long)x + y + 1) >> 1; }
POLYGPU_FUNCTION unsigned __uhadd(unsigned x, unsigned y) { return ((long long)x + y) >> 1; }
POLYGPU_FUNCTION unsigned __urhadd(unsigned x, unsigned y) { return ((long long)x + y + 1) >> 1; }
POLYGPU_FUNCTION unsigned __sad(int x, int y, unsigned z) { return unsigned(max(x, y)) - min(x, y) + z; }
POLYGPU_FUNCTION unsigned __usad(unsigned x, unsigned y, unsigned z) { return max(x, y) - min(x, y) + z; }
POLYGPU_FUNCTION float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }

namespace __polygpu {

POLYGPU_FUNCTION unsigned long long join(unsigned low, unsigned high) {
    return (unsigned long long)high << 32 | low;
}

// As on NVIDIA's cards, what is out of range saturates. NaN becomes zero between 32-bit types, and
// otherwise the integer with only its top bit set.
template <class To, class Real> POLYGPU_FUNCTION To saturate(Real x) {
    constexpr bool is_signed = To(-1) < 0;
    constexpr To most = To(~0ull >> (64 - 8 * sizeof(To) + is_signed)), least = ~most;
    constexpr To nan = sizeof(To) + sizeof(Real) == 8 ? 0 : To(1ull << (8 * sizeof(To) - 1));
    return x >= Real(most) ? most : x <= Real(least) ? least : x == x ? To(x) : nan;
}

}  // namespace __polygpu

POLYGPU_FUNCTION unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return __polygpu::join(low, high) << (shift & 31) >> 32;
}
POLYGPU_FUNCTION unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
    return __polygpu::join(low, high) << min(shift, 32u) >> 32;
}
POLYGPU_FUNCTION unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return __polygpu::join(low, high) >> (shift & 31);
}
POLYGPU_FUNCTION unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
    return __polygpu::join(low, high) >> min(shift, 32u);
}
POLYGPU_FUNCTION unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
    unsigned result = 0;
#if POLYGPU_ROCM
    // The instruction takes a byte for each selector, where CUDA has four bits.
    for (int i = 0; i < 4; i++) result |= (selector >> 4 * i & 7) << 8 * i;
    return __builtin_amdgcn_perm(y, x, result);
#else
    for (int i = 0; i < 4; i++)
        result |= (__polygpu::join(x, y) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
#endif
}

#define POLYGPU_CONVERT(F, name, I)                                                           \
    POLYGPU_FUNCTION I __##F##2##name##_rn(F x) { return __polygpu::saturate<I>(rint(x)); }   \
    POLYGPU_FUNCTION I __##F##2##name##_rz(F x) { return __polygpu::saturate<I>(x); }         \
    POLYGPU_FUNCTION I __##F##2##name##_ru(F x) { return __polygpu::saturate<I>(ceil(x)); }   \
    POLYGPU_FUNCTION I __##F##2##name##_rd(F x) { return __polygpu::saturate<I>(floor(x)); }  \
    POLYGPU_FUNCTION F __##name##2##F##_rn(I x) { return F(x); }
#define POLYGPU_EACH_INTEGER(F)                                                               \
    POLYGPU_CONVERT(F, int, int) POLYGPU_CONVERT(F, uint, unsigned)                           \
    POLYGPU_CONVERT(F, ll, long long) POLYGPU_CONVERT(F, ull, unsigned long long)
POLYGPU_EACH_INTEGER(float)
POLYGPU_EACH_INTEGER(double)
POLYGPU_FUNCTION float __double2float_rn(double x) { return float(x); }

#undef POLYGPU_FUNCTION
#undef POLYGPU_MIN_MAX
#undef POLYGPU_EACH_WIDTH
#undef POLYGPU_FLOAT_MIN_MAX
#undef POLYGPU_NAMED_MIN_MAX
#undef POLYGPU_CONVERT
#undef POLYGPU_EACH_INTEGER
