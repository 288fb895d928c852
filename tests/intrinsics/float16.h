// The cases of either 16-bit float. `One` and `Two` are its types, and `NAME` puts its name between
// two parts of a function's.

#define MODES(before, after, ...)                                                             \
    CASE(NAME(before, after##_rn)(__VA_ARGS__)) CASE(NAME(before, after##_rz)(__VA_ARGS__))   \
    CASE(NAME(before, after##_rd)(__VA_ARGS__)) CASE(NAME(before, after##_ru)(__VA_ARGS__))

static __device__ One one(Word word) { return NAME(__ushort_as_, )((unsigned short)word); }
static __device__ Two two(Word word) { return Two(one(word), one(word >> 16)); }

KERNEL(every_value) {
    One x = one(a);
    Two p = two(a);
    CASE(NAME(__, 2float)(x)) CASE((double)x) CASE(NAME(__, 22float2)(p)) CASE(__low2float(p)) CASE(__high2float(p))
    MODES(__, 2short, x) MODES(__, 2ushort, x) MODES(__, 2int, x) MODES(__, 2uint, x) MODES(__, 2ll, x) MODES(__, 2ull, x)
    CASE(NAME(__, 2char_rz)(x)) CASE(NAME(__, 2uchar_rz)(x))
    CASE((bool)x) CASE((signed char)x) CASE((unsigned char)x) CASE((short)x) CASE((unsigned short)x)
    CASE((int)x) CASE((unsigned)x) CASE((long long)x) CASE((unsigned long long)x)
    CASE(__half(x)) CASE(__nv_bfloat16(x)) CASE(NAME(__, _as_short)(NAME(__short_as_, )((short)a)))
    MODES(__short2, , (short)a) MODES(__ushort2, , (unsigned short)a)
    CASE(__hneg(x)) CASE(__hneg2(p)) CASE(__habs(x)) CASE(__habs2(p)) CASE(-x) CASE(-p) CASE(+x)
    CASE(__hisnan(x)) CASE(__hisnan2(p)) CASE(__hisinf(x))
#define WHOLE(name) CASE(h##name(x)) CASE(h2##name(p))
    WHOLE(ceil) WHOLE(floor) WHOLE(trunc) WHOLE(rint)
#define MATHS(steps, name) NEAR(steps, h##name(x)) NEAR(steps, h2##name(p))
    MATHS(1, sqrt) MATHS(1, rsqrt) MATHS(1, rcp) MATHS(1, exp) MATHS(1, exp2) MATHS(1, exp10)
    MATHS(1, log) MATHS(1, log2) MATHS(1, log10) MATHS(1, sin) MATHS(1, cos) MATHS(1, tanh)
    // Of positive values, since ptxas 13.0 takes the sign bit of `tanh.approx.f16` to be clear.
    NEAR(2, htanh_approx(__habs(x))) NEAR(2, h2tanh_approx(__habs2(p)))
    CASE(++x) CASE(--p) CASE(x--) CASE(p++)
}

KERNEL(from_floats) {
    float f = __uint_as_float((unsigned)a), g = __uint_as_float((unsigned)c);
    double d = __longlong_as_double(b);
    MODES(__float2, , f) CASE(NAME(__float2, )(f)) CASE(One(f)) CASE(NAME(__double2, )(d)) CASE(One(d))
    CASE(NAME(__float2, 2_rn)(f)) CASE(NAME(__floats2, 2_rn)(f, g)) CASE(NAME(__float22, 2_rn)(make_float2(f, g)))
}

KERNEL(from_integers) {
    MODES(__int2, , (int)a) MODES(__uint2, , (unsigned)a) MODES(__ll2, , (long long)a) MODES(__ull2, , a)
    CASE(One((short)a)) CASE(One((int)a)) CASE(One((unsigned)a)) CASE(One((long long)a)) CASE(One(a))
}

// The old value and the new.
template <class Type> static __device__ Word added(Word* own, int index, Type first, Type second) {
    Type* values = (Type*)own;
    values[0] = values[1] = first;
    Word old = bits(atomicAdd(values + index, second));
    return both(old, both(bits(values[0]), bits(values[1])));
}

KERNEL(arithmetic) {
    One x = one(a), y = one(b), z = one(c);
    Two p = two(a), q = two(b), r = two(c);
#define BINARY(name, suffix) CASE(__h##name##suffix(x, y)) CASE(__h##name##2##suffix(p, q))
#define ROUNDED(name) BINARY(name, ) BINARY(name, _rn) BINARY(name, _sat)
    ROUNDED(add) ROUNDED(sub) ROUNDED(mul) BINARY(min, ) BINARY(max, ) BINARY(min, _nan) BINARY(max, _nan)
#define FUSED(suffix) CASE(__hfma##suffix(x, y, z)) CASE(__hfma2##suffix(p, q, r))
    FUSED() FUSED(_sat) FUSED(_relu) CASE(__hcmadd(p, q, r))
    CASE(__hadd_rn(__hmul_rn(x, y), z)) CASE(__hadd2_rn(__hmul2_rn(p, q), r))
    NEAR(DIVISION_STEPS, __hdiv(x, y)) NEAR(DIVISION_STEPS, __h2div(p, q))
    NEAR(DIVISION_STEPS, x / y) NEAR(DIVISION_STEPS, p / q)
#define COMPARE(name) BINARY(name, ) CASE(__hb##name##2(p, q)) CASE(__h##name##2_mask(p, q))
#define ORDERED_OR_NOT(name) COMPARE(name) COMPARE(name##u)
    ORDERED_OR_NOT(eq) ORDERED_OR_NOT(ne) ORDERED_OR_NOT(lt) ORDERED_OR_NOT(le) ORDERED_OR_NOT(gt) ORDERED_OR_NOT(ge)
#define OPERATOR(op) CASE(x op y) CASE(p op q)
    OPERATOR(+) OPERATOR(-) OPERATOR(*) OPERATOR(==) OPERATOR(!=) OPERATOR(<) OPERATOR(<=) OPERATOR(>) OPERATOR(>=)
    CASE(NAME(make_, 2)(x, y)) CASE(NAME(__halves2, 2)(x, y)) CASE(BROADCAST(x)) CASE(__lowhigh2highlow(p))
    CASE(NAME(__low2, )(p)) CASE(NAME(__high2, )(p)) CASE(NAME(__low2, 2)(p)) CASE(NAME(__high2, 2)(p))
    CASE(NAME(__lows2, 2)(p, q)) CASE(NAME(__highs2, 2)(p, q))
    CASE(added(own, 0, x, y)) CASE(added(own, 1, x, y)) CASE(added(own, 0, p, q))
#define SHUFFLE(name) CASE(name(0xffffffff, x, 3)) CASE(name(0xffffffff, p, 5, 16))
    SHUFFLE(__shfl_sync) SHUFFLE(__shfl_up_sync) SHUFFLE(__shfl_down_sync) SHUFFLE(__shfl_xor_sync)
#define THROUGH(store, load) CASE((store((One*)own, x), __threadfence(), load((One*)own))) \
                             CASE((store((Two*)own + 1, q), __threadfence(), load((Two*)own + 1)))
    THROUGH(__stwb, __ldca) THROUGH(__stcg, __ldcg) THROUGH(__stcs, __ldcs) THROUGH(__stwt, __ldcv) THROUGH(__stwb, __ldlu)
    CASE(__ldg((const Two*)own + 4)) CASE(z += y) CASE(r -= q)
}
