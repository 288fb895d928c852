// Inline PTX on floats.
#include "ptx.h"

#define ROUNDED(Kind, arity, name, type) arity(Kind, name ".rn" type) arity(Kind, name ".rz" type) arity(Kind, name ".rm" type) arity(Kind, name ".rp" type)
#define COMPARISONS(Kind, type)                                                               \
    TEST(Kind, "setp.eq" type, "%1, %2") TEST(Kind, "setp.ne" type, "%1, %2") TEST(Kind, "setp.gtu" type, "%1, %2") TEST(Kind, "setp.nan" type, "%1, %2")
#define FROM_FLOAT(To, name) FROM(To, F, name)
#define NEAR_F(name, input) INTO_NEAR_F(1, name " %0, %1;", "f"(input))

KERNEL(floats) {
    TWO(F, "add.f32") TWO(F, "mul.f32") TWO(F, "sub.rn.f32") TWO(F, "sub.rm.f32") TWO(F, "add.rz.ftz.f32") TWO(F, "add.sat.f32")
    TWO(F, "mul.rp.f32") TWO(F, "mul.ftz.sat.f32") THREE(F, "fma.rn.f32") THREE(F, "fma.rz.sat.f32") THREE(F, "mad.rn.ftz.f32")
    TWO(F, "div.rn.f32") TWO(F, "div.rm.f32") ONE(F, "rcp.rn.f32") ONE(F, "rcp.rz.f32") ONE(F, "sqrt.rn.ftz.f32") ONE(F, "sqrt.rp.f32")
    ONE(F, "abs.f32") ONE(F, "neg.ftz.f32") TWO(F, "min.f32") TWO(F, "max.ftz.f32") TWO(F, "max.NaN.f32") TWO(F, "min.xorsign.abs.f32")
    ANY(F, "copysign.f32 %0, %1, %2;", IN_F(a), IN_F(b)) THREE(F, "slct.ftz.f32.f32")
    COMPARISONS(F, ".f32") SETP(F, "setp.lt.ftz.f32", "") SETP(F, "setp.geu.and.f32", ", r") SETP(F, "setp.equ.f32", "")
    SETP(F, "setp.neu.f32", "") SETP(F, "setp.ltu.f32", "") SETP(F, "setp.leu.f32", "") SETP(F, "setp.num.f32", "")
    TWO(F, "set.gt.f32.f32") ANY(R, "set.le.s32.f32 %0, %1, %2;", IN_F(a), IN_F(b))
    TEST(F, "testp.finite.f32", "%1") TEST(F, "testp.infinite.f32", "%1") TEST(F, "testp.number.f32", "%1")
    TEST(F, "testp.notanumber.f32", "%1") TEST(F, "testp.normal.f32", "%1") TEST(F, "testp.subnormal.f32", "%1")

    float x = __uint_as_float(a), tame = (int)(a * 0x9e3779b9) * 0x1p-28f, angle = fabsf(tame) / 8 + 0.25f;
    NEAR_F("rcp.approx.ftz.f32", x) NEAR_F("rcp.approx.f32", x) NEAR_F("sqrt.approx.ftz.f32", x) NEAR_F("rsqrt.approx.ftz.f32", x)
    NEAR_F("rsqrt.approx.f32", x) NEAR_F("ex2.approx.ftz.f32", x) NEAR_F("ex2.approx.f32", tame) NEAR_F("lg2.approx.ftz.f32", 2 + fabsf(x))
    NEAR_F("lg2.approx.f32", angle / 4) NEAR_F("sin.approx.f32", angle) NEAR_F("cos.approx.ftz.f32", angle) NEAR_F("tanh.approx.f32", tame)
    INTO_NEAR_F(1, "div.approx.ftz.f32 %0, %1, %2;", "f"(tame), "f"(angle)) INTO_NEAR_F(1, "div.full.f32 %0, %1, %2;", IN_F(a), IN_F(b))

    FROM(R, F, "cvt.rni.s32.f32") FROM(R, F, "cvt.rzi.u32.f32") FROM(L, F, "cvt.rmi.s64.f32") FROM(H, F, "cvt.rpi.ftz.s16.f32")
    FROM(R, F, "cvt.rni.sat.s8.f32") FROM(H, F, "cvt.rzi.u8.f32") ONE(F, "cvt.rni.f32.f32") ONE(F, "cvt.rmi.f32.f32") ONE(F, "cvt.sat.f32.f32")
    FROM(D, F, "cvt.f64.f32") FROM(D, F, "cvt.ftz.f64.f32") ROUNDED(f16, FROM_FLOAT, "cvt", ".f16.f32") ROUNDED(bf16, FROM_FLOAT, "cvt", ".bf16.f32")
    FROM(f16, F, "cvt.rn.relu.f16.f32") FROM(f16, F, "cvt.rn.satfinite.f16.f32") FROM(f16, F, "cvt.rn.sat.f16.f32")
#define FROM_TWO(To, name) ANY(To, name " %0, %1, %2;", IN_F(a), IN_F(b))
    FROM_TWO(f16x2, "cvt.rn.f16x2.f32") FROM_TWO(bf16x2, "cvt.rn.bf16x2.f32") FROM_TWO(bf16x2, "cvt.rz.relu.bf16x2.f32")
    FROM_TWO(H, "cvt.rn.satfinite.e4m3x2.f32") FROM_TWO(H, "cvt.rn.satfinite.relu.e5m2x2.f32")
    // Only a tf32's upper bits count.
#define TF32(name) INTO(unsigned, "=r", __uint_as_float(d & ~0x1fffu), 0, name " %0, %1;", IN_F(a))
    TF32("cvt.rna.tf32.f32") TF32("cvt.rn.tf32.f32") TF32("cvt.rz.relu.tf32.f32") TF32("cvt.rna.satfinite.tf32.f32")
}

KERNEL(doubles) {
    TWO(D, "add.f64") TWO(D, "sub.rp.f64") TWO(D, "mul.rn.f64") TWO(D, "mul.rz.f64") THREE(D, "fma.rn.f64") THREE(D, "fma.rm.f64")
    TWO(D, "div.rn.f64") ONE(D, "rcp.rn.f64") ONE(D, "sqrt.rn.f64") ONE(D, "abs.f64") ONE(D, "neg.f64") TWO(D, "min.f64") TWO(D, "max.f64")
    COMPARISONS(D, ".f64") TEST(D, "testp.subnormal.f64", "%1")
    INTO_NEAR_D(1, "rcp.approx.ftz.f64 %0, %1;", "d"(1.0 + (unsigned)a)) INTO_NEAR_D(1, "rsqrt.approx.f64 %0, %1;", IN_D(a))
    FROM(F, D, "cvt.rn.f32.f64") FROM(F, D, "cvt.rp.f32.f64") FROM(f16, D, "cvt.rn.f16.f64") FROM(bf16, D, "cvt.rz.bf16.f64")
    FROM(R, D, "cvt.rni.s32.f64") FROM(L, D, "cvt.rzi.u64.f64") FROM(H, D, "cvt.rmi.s16.f64") ONE(D, "cvt.rpi.f64.f64")
}

#define SMALL(Kind, type)                                                                     \
    TWO(Kind, "add" type) TWO(Kind, "sub.rn" type) TWO(Kind, "mul" type) THREE(Kind, "fma.rn" type) THREE(Kind, "fma.rn.relu" type) \
    ONE(Kind, "abs" type) ONE(Kind, "neg" type) TWO(Kind, "min" type) TWO(Kind, "max.NaN" type) TWO(Kind, "max.xorsign.abs" type)
#define NEAR_SMALL(Kind, name, input) INTO_##Kind(2, name " %0, %1;", IN_##Kind(input))

KERNEL(halves) {
    SMALL(f16, ".f16") SMALL(f16x2, ".f16x2") COMPARISONS(f16, ".f16") SETP(f16x2, "setp.lt.f16x2", "") SETP(f16x2, "setp.geu.or.ftz.f16x2", ", r")
    TWO(f16, "add.sat.f16") TWO(f16x2, "add.ftz.f16x2") THREE(f16x2, "fma.rn.sat.f16x2") TWO(f16, "set.lt.f16.f16") TWO(f16x2, "set.gt.f16x2.f16x2")
    TWO(R, "set.equ.u32.f16x2") ANY(R, "set.le.u32.f16 %0, %1, %2;", IN_H(a), IN_H(b))
    NEAR_SMALL(f16, "ex2.approx.f16", a) NEAR_SMALL(f16x2, "ex2.approx.f16x2", a)
    // ptxas 12.9 takes this result for positive, and drops the mask from the test for NaN. A trip through float hides it.
    INTO(unsigned short, "=h", __float2half(__half2float(__ushort_as_half(d))), 2, "tanh.approx.f16 %0, %1;", IN_H(a))
    FROM(F, f16, "cvt.f32.f16") FROM(D, f16, "cvt.f64.f16") FROM(R, f16, "cvt.rni.s32.f16") FROM(H, f16, "cvt.rzi.u16.f16") ONE(f16, "cvt.rmi.f16.f16")
    FROM(bf16, f16, "cvt.rn.bf16.f16") FROM(H, R, "cvt.rn.satfinite.e4m3x2.f16x2") FROM(H, R, "cvt.rn.satfinite.e5m2x2.f16x2")
    FROM(f16x2, H, "cvt.rn.f16x2.e4m3x2") FROM(f16x2, H, "cvt.rn.relu.f16x2.e5m2x2")
    ANY(f16x2, "{.reg .f16 low,high; mov.b32 {low,high}, %1; add.f16 low, low, high; mov.b32 %0, {high,low};}", IN_R(a))
}

KERNEL(bfloats) {
    SMALL(bf16, ".bf16") SMALL(bf16x2, ".bf16x2") COMPARISONS(bf16, ".bf16") TWO(bf16x2, "set.lt.bf16x2.bf16x2")
    NEAR_SMALL(bf16x2, "ex2.approx.ftz.bf16x2", a) NEAR_SMALL(bf16, "tanh.approx.bf16", a)
    FROM(F, bf16, "cvt.f32.bf16") FROM(L, bf16, "cvt.rzi.s64.bf16") FROM(f16, bf16, "cvt.rn.f16.bf16")
}
