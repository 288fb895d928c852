// Integer intrinsics, min and max, and conversions.

#define POLYGPU_MIN_MAX(R, X, Y)                                                              \
    inline R min(X x, Y y) { R a = x, b = y; return a < b ? a : b; }                          \
    inline R max(X x, Y y) { R a = x, b = y; return a > b ? a : b; }
#define POLYGPU_EACH_WIDTH(T)                                                                 \
    POLYGPU_MIN_MAX(T, T, T)                                                                  \
    POLYGPU_MIN_MAX(unsigned T, unsigned T, unsigned T)                                       \
    POLYGPU_MIN_MAX(unsigned T, unsigned T, T)                                                \
    POLYGPU_MIN_MAX(unsigned T, T, unsigned T)                                                \
    inline T abs(T x) { return x < 0 ? 0 - (unsigned T)x : x; }
POLYGPU_EACH_WIDTH(int)
POLYGPU_EACH_WIDTH(long)
POLYGPU_EACH_WIDTH(long long)

#define POLYGPU_FLOAT_MIN_MAX(R, X, Y)                                                        \
    inline R min(X x, Y y) { return fmin(R(x), R(y)); }                                       \
    inline R max(X x, Y y) { return fmax(R(x), R(y)); }
POLYGPU_FLOAT_MIN_MAX(float, float, float)
POLYGPU_FLOAT_MIN_MAX(double, double, double)
POLYGPU_FLOAT_MIN_MAX(double, float, double)
POLYGPU_FLOAT_MIN_MAX(double, double, float)

#define POLYGPU_NAMED_MIN_MAX(prefix, T)                                                      \
    inline T prefix##min(T x, T y) { return min(x, y); }                                      \
    inline T prefix##max(T x, T y) { return max(x, y); }
POLYGPU_NAMED_MIN_MAX(u, unsigned)
POLYGPU_NAMED_MIN_MAX(ll, long long)
POLYGPU_NAMED_MIN_MAX(ull, unsigned long long)
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    x = (x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f);
    return __builtin_bswap64(x);
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

inline int __mulhi(int x, int y) { return (long long)x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
#ifdef __SIZEOF_INT128__
inline long long __mul64hi(long long x, long long y) { return (__int128)x * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return (unsigned __int128)x * y >> 64;
}
#endif
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline int __mul24(int x, int y) {
    return int((long long)(int(unsigned(x) << 8) >> 8) * (int(unsigned(y) << 8) >> 8));
}
inline int __hadd(int x, int y) { return ((long long)x + y) >> 1; }
inline int __rhadd(int x, int y) { return ((long long)x + y + 1) >> 1; }
inline unsigned __uhadd(unsigned x, unsigned y) { return ((long long)x + y) >> 1; }
inline unsigned __urhadd(unsigned x, unsigned y) { return ((long long)x + y + 1) >> 1; }
inline unsigned __sad(int x, int y, unsigned z) { return abs((long long)x - y) + z; }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return abs((long long)x - y) + z; }

namespace __polygpu {

inline Word join(unsigned low, unsigned high) { return Word(high) << 32 | low; }

// As on a GPU, what is out of range saturates. NaN becomes zero.
template <class To> inline To saturate(double x) {
    constexpr bool is_signed = To(-1) < 0;
    constexpr To most = To(~Word(0) >> (64 - 8 * sizeof(To) + is_signed)), least = ~most;
    return x >= double(most) ? most : x <= double(least) ? least : x == x ? To(x) : 0;
}

}  // namespace __polygpu

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return __polygpu::join(low, high) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
    return __polygpu::join(low, high) << min(shift, 32u) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return __polygpu::join(low, high) >> (shift & 31);
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
    return __polygpu::join(low, high) >> min(shift, 32u);
}
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (__polygpu::join(x, y) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

#define POLYGPU_BITS(name, To, From)                                                          \
    inline To name(From x) { return __polygpu::bit_cast<To>(x); }
POLYGPU_BITS(__float_as_int, int, float)
POLYGPU_BITS(__float_as_uint, unsigned, float)
POLYGPU_BITS(__int_as_float, float, int)
POLYGPU_BITS(__uint_as_float, float, unsigned)
POLYGPU_BITS(__double_as_longlong, long long, double)
POLYGPU_BITS(__longlong_as_double, double, long long)
inline int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
inline int __double2loint(double x) { return int(__double_as_longlong(x)); }
inline double __hiloint2double(int high, int low) {
    return __longlong_as_double(__polygpu::join(low, high));
}

#define POLYGPU_CONVERT(F, name, I)                                                           \
    inline I __##F##2##name##_rn(F x) { return __polygpu::saturate<I>(rint(x)); }             \
    inline I __##F##2##name##_rz(F x) { return __polygpu::saturate<I>(x); }                   \
    inline I __##F##2##name##_ru(F x) { return __polygpu::saturate<I>(ceil(x)); }             \
    inline I __##F##2##name##_rd(F x) { return __polygpu::saturate<I>(floor(x)); }            \
    inline F __##name##2##F##_rn(I x) { return F(x); }
#define POLYGPU_EACH_INTEGER(F)                                                               \
    POLYGPU_CONVERT(F, int, int) POLYGPU_CONVERT(F, uint, unsigned)                           \
    POLYGPU_CONVERT(F, ll, long long) POLYGPU_CONVERT(F, ull, unsigned long long)
POLYGPU_EACH_INTEGER(float)
POLYGPU_EACH_INTEGER(double)
inline float __double2float_rn(double x) { return float(x); }

#undef POLYGPU_MIN_MAX
#undef POLYGPU_EACH_WIDTH
#undef POLYGPU_FLOAT_MIN_MAX
#undef POLYGPU_NAMED_MIN_MAX
#undef POLYGPU_BITS
#undef POLYGPU_CONVERT
#undef POLYGPU_EACH_INTEGER
