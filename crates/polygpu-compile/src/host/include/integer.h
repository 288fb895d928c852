// The integer intrinsics that both GPU compilers have. `prelude/arithmetic.h` has the others.

#define POLYGPU_ABS(T) inline T abs(T x) { return x < 0 ? 0 - (unsigned T)x : x; }
POLYGPU_ABS(int) POLYGPU_ABS(long) POLYGPU_ABS(long long)
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }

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

#undef POLYGPU_ABS
#undef POLYGPU_BITS
