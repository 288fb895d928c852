// Inline PTX on integers and bits, and the forms that a statement can have.
#include "ptx.h"

KERNEL(arithmetic) {
#define EACH(Kind, s, u)                                                                      \
    TWO(Kind, "add" s) TWO(Kind, "sub" u) TWO(Kind, "mul.lo" s) TWO(Kind, "mul.hi" s) TWO(Kind, "mul.hi" u) \
    THREE(Kind, "mad.lo" u) THREE(Kind, "mad.hi" s) THREE(Kind, "sad" s) ONE(Kind, "abs" s) ONE(Kind, "neg" s) \
    TWO(Kind, "min" s) TWO(Kind, "max" u)                                                     \
    ANY(Kind, "div" s " %0, %1, %2;", IN_##Kind(a), IN_##Kind((b | 1) & ~2ull))               \
    ANY(Kind, "rem" s " %0, %1, %2;", IN_##Kind(a), IN_##Kind((b | 1) & ~2ull))               \
    ANY(Kind, "div" u " %0, %1, %2;", IN_##Kind(a), IN_##Kind(b | 1))
    EACH(H, ".s16", ".u16") EACH(R, ".s32", ".u32") EACH(L, ".s64", ".u64")
    TWO(R, "add.sat.s32") TWO(R, "sub.sat.s32") THREE(R, "mad.hi.sat.s32") TWO(R, "min.relu.s32") TWO(R, "max.relu.s32")
    TWO(R, "mul24.lo.s32") TWO(R, "mul24.hi.s32") TWO(R, "mul24.hi.u32") THREE(R, "mad24.lo.u32") THREE(R, "mad24.hi.s32")
    ANY(R, "mul.wide.s16 %0, %1, %2;", IN_H(a), IN_H(b)) ANY(L, "mul.wide.u32 %0, %1, %2;", IN_R(a), IN_R(b))
    ANY(L, "mad.wide.s32 %0, %1, %2, %3;", IN_R(a), IN_R(b), IN_L(c))
    TWO(R, "add.s16x2") TWO(R, "min.s16x2") TWO(R, "max.u16x2")
    THREE(R, "dp4a.s32.s32") THREE(R, "dp4a.u32.s32") THREE(R, "dp4a.u32.u32") THREE(R, "dp2a.lo.s32.u32") THREE(R, "dp2a.hi.u32.s32")
    THREE(R, "vadd4.s32.s32.u32.sat") THREE(R, "vsub4.u32.u32.u32") THREE(R, "vabsdiff4.u32.u32.u32.add") THREE(R, "vavrg4.s32.s32.s32")
    THREE(R, "vmin2.s32.s32.s32") THREE(R, "vmax2.u32.u32.s32.sat") THREE(R, "vsub2.s32.s32.s32.add")

#define CARRY(Kind, first, second) ANY(Kind, "{ .reg " first "; " second "; }", IN_##Kind(a), IN_##Kind(b), IN_##Kind(c))
    CARRY(R, ".u32 t; add.cc.u32 t, %1, %2", "addc.u32 %0, t, %3")
    CARRY(R, ".u32 t; sub.cc.u32 t, %1, %2", "subc.u32 %0, t, %3")
    CARRY(R, ".u32 t; sub.cc.u32 t, %1, %2", "addc.u32 %0, t, %3")
    CARRY(R, ".u32 t; add.cc.s32 t, %1, %2; addc.cc.s32 t, t, %3", "subc.s32 %0, t, 0")
    CARRY(L, ".u64 t; sub.cc.u64 t, %1, %2; subc.cc.u64 t, t, %3", "subc.u64 %0, t, 0")
    CARRY(R, ".u32 t; mad.lo.cc.u32 t, %1, %2, %3; madc.hi.cc.u32 t, %1, %2, t", "addc.u32 %0, t, 0")
    CARRY(L, ".u64 t; mad.hi.cc.u64 t, %1, %2, %3", "madc.lo.u64 %0, %1, %2, t")
}

KERNEL(fields) {
    TWO(H, "and.b16") TWO(R, "or.b32") TWO(L, "xor.b64") ONE(H, "not.b16") ONE(L, "not.b64") ONE(R, "cnot.b32")
    ONE(R, "popc.b32") FROM(R, L, "popc.b64") ONE(R, "clz.b32") FROM(R, L, "clz.b64") ONE(R, "brev.b32") ONE(L, "brev.b64")
    ONE(R, "bfind.u32") ONE(R, "bfind.shiftamt.s32") FROM(R, L, "bfind.s64") FROM(R, L, "bfind.shiftamt.u64")
    ANY(R, "fns.b32 %0, %1, %2, %3;", IN_R(a), IN_R(b % 32), IN_R(c % 9 - 4))
#define SHIFT(Kind, name) ANY(Kind, name " %0, %1, %2;", IN_##Kind(a), IN_R(b % 71))
    SHIFT(H, "shl.b16") SHIFT(R, "shl.b32") SHIFT(L, "shl.b64") SHIFT(H, "shr.s16") SHIFT(R, "shr.s32") SHIFT(R, "shr.b32")
    SHIFT(L, "shr.s64") SHIFT(L, "shr.u64") TWO(R, "shl.b32") SHIFT(R, "szext.clamp.s32") SHIFT(R, "szext.wrap.u32")
#define FIELD(Kind, name) ANY(Kind, name " %0, %1, %2, %3;", IN_##Kind(a), IN_R(b % 71), IN_R(c % 71))
    FIELD(R, "bfe.u32") FIELD(R, "bfe.s32") FIELD(L, "bfe.u64") FIELD(L, "bfe.s64") THREE(R, "bfe.s32")
    ANY(R, "bfi.b32 %0, %1, %2, %3, %4;", IN_R(a), IN_R(b), IN_R(c % 41), IN_R(c / 41 % 41))
    ANY(L, "bfi.b64 %0, %1, %2, %3, %4;", IN_L(a), IN_L(b), IN_R(c % 71), IN_R(c / 71 % 71))
    ANY(R, "bmsk.clamp.b32 %0, %1, %2;", IN_R(a % 41), IN_R(b % 41)) TWO(R, "bmsk.wrap.b32")
    THREE(R, "shf.l.clamp.b32") THREE(R, "shf.l.wrap.b32") THREE(R, "shf.r.clamp.b32") THREE(R, "shf.r.wrap.b32")
    THREE(R, "prmt.b32") THREE(R, "prmt.b32.f4e") THREE(R, "prmt.b32.b4e") THREE(R, "prmt.b32.rc8")
    THREE(R, "prmt.b32.ecl") THREE(R, "prmt.b32.ecr") THREE(R, "prmt.b32.rc16")
    ANY(R, "lop3.b32 %0, %1, %2, %3, %4;", IN_R(a), IN_R(b), IN_R(c), "n"((0xf0 & 0xcc) | 0xaa))
    ANY(R, "lop3.b32 %0, %1, %2, %3, (0xf0 ^ 0xcc) & ~0xaa & 255;", IN_R(a), IN_R(b), IN_R(c))
    ANY(R, "lop3.b32 %0, %1, 0x000f000f, %2, 0x1b;", IN_R(a), IN_R(b))

    SETP(R, "setp.lt.s32", "") SETP(R, "setp.lo.u32", "") SETP(L, "setp.ge.and.s64", ", r") SETP(H, "setp.hs.or.u16", ", !r")
    SETP(L, "setp.eq.xor.b64", ", r") SETP(H, "setp.le.s16", "") SETP(R, "setp.ne.b32", "") SETP(L, "setp.hi.u64", "") SETP(R, "setp.ls.u32", "")
    TWO(R, "set.gt.u32.s32") ANY(F, "set.le.f32.u64 %0, %1, %2;", IN_L(a), IN_L(b))
    ANY(L, "slct.u64.s32 %0, %1, %2, %3;", IN_L(a), IN_L(b), IN_R(c))
    ANY(R, "{ .reg .pred p<3>; setp.lt.s32 p0, %1, 0; setp.lt.s32 p1, %2, 0; xor.pred p2, p0, p1; not.pred p2, p2; or.pred p1, p1, p2; "
           "and.pred p1, p0, p1; mov.pred p0, p1; selp.b32 %0, %1, -7, p0; }", IN_R(a), IN_R(b))

    ANY(R, "mov.b32 %0, {%1, %2};", IN_H(a), IN_H(b)) ANY(L, "mov.b64 %0, {%2, %1};", IN_R(a), IN_R(b))
    ANY(R, "mov.b64 {_, %0}, %1;", IN_L(a)) ANY(H, "mov.b32 {%0, _}, %1;", IN_R(a))
    ANY(L, "{ .reg .b16 w, x, y, z; mov.b64 {w, x, y, z}, %1; mov.b64 %0, {y, w, z, x}; }", IN_L(a))
    ANY(R, "{ .reg .b8 w, x, y, z; mov.b32 {w, x, y, z}, %1; mov.b32 %0, {y, w, z, x}; }", IN_R(a))
    ANY(H, "{ .reg .b8 x, y; mov.b16 {x, y}, %1; mov.b16 %0, {y, x}; }", IN_H(a))

    FROM(R, H, "cvt.s32.s16") FROM(L, R, "cvt.u64.s32") FROM(L, R, "cvt.s64.u32") FROM(R, L, "cvt.u32.u64") ONE(R, "cvt.s32.s8")
    ONE(R, "cvt.s8.s32") ONE(R, "cvt.sat.s8.s32") ONE(R, "cvt.sat.u8.s32") FROM(R, L, "cvt.sat.s32.u64") FROM(H, L, "cvt.sat.u16.s64")
    TWO(R, "cvt.pack.sat.s16.s32") TWO(R, "cvt.pack.sat.u16.s32") THREE(R, "cvt.pack.sat.s8.s32.b32") THREE(R, "cvt.pack.sat.u8.s32.b32")
    FROM(F, R, "cvt.rn.f32.s32") FROM(F, R, "cvt.rz.f32.u32") FROM(F, L, "cvt.rm.f32.s64") FROM(D, L, "cvt.rp.f64.u64") FROM(F, R, "cvt.rn.f32.u8")
    FROM(f16, R, "cvt.rn.f16.s32") FROM(f16, H, "cvt.rz.f16.u16") FROM(bf16, R, "cvt.rn.bf16.s32") FROM(bf16, L, "cvt.rp.bf16.u64")
}

// Libraries of big integers have a function for each instruction, and the carry passes between them.
__device__ __forceinline__ unsigned add_out(unsigned x, unsigned y) {
    asm volatile("add.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}
__device__ __forceinline__ unsigned add_through(unsigned x, unsigned y) {
    asm volatile("addc.cc.u32 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}
__device__ Word carried(Word a, Word b) {
    Word low = add_out(a, b), high = add_through(a >> 32, b >> 32);
    return both(high << 32 | low, add_through(0, 0));
}

// So can a register, and a scope.
__device__ __forceinline__ unsigned greater(unsigned x, unsigned y) {
    asm volatile("{");
    asm volatile(".reg .pred is_less;");
    asm volatile("setp.lt.u32 is_less, %0, %1;" :: "r"(x), "r"(y));
    asm volatile("@is_less mov.b32 %0, %1;" : "+r"(x) : "r"(y));
    asm volatile("}");
    return x;
}

template <int Shift, class Type> __device__ Type shifted(Type value) {
    __asm__ __volatile__(
        "// A comment; with %% in it.\n\t"
#if 0
        "trap;"
#endif
        R"(shl.b32 %0, %0, %1;)"
        : "+r"(value)
        : "n"(Shift + 1));
    return value;
}

KERNEL(statements) {
    CASE(carried(a, b)) CASE(greater(a, b)) CASE(shifted<2>((int)a)) CASE(shifted<4>((unsigned)a))
    ANY(R, "{ .reg .pred %%p; .reg.u32 rest; mov.u32 rest, %1; mov.u32 %0, 0; again: setp.eq.u32 %%p, rest, 0; @%%p bra done; "
           "shr.u32 rest, rest, 3; add.u32 %0, %0, 1; bra.uni again; done: }", IN_R(a))
    ANY(R, "{ .reg .u32 t; mov.u32 t, %1; { .reg .u32 t; mov.u32 t, 5; add.u32 %0, t, 010; } sub.u32 %0, %0, t; }", IN_R(a))
    ANY(F, "fma.rn.f32 %0, %1, 0f40490FDB, -1.5e-3;", "f"((float)(int)a)) ANY(D, "add.f64 %0, %1, 0d3FF8000000000000;", "d"((double)a))
    ANY(R, "xor.b32 %0, %1, 0x80000001U;", IN_R(a)) ANY(L, "add.s64 %0, %1, -4 * 8;", IN_L(a))
    ANY(R, "{ .reg .pred p; setp.eq.u32 p, %1, 7; @p trap; mov.b32 %0, 0f3F800000; }", IN_R(a & 1))
    float opaque = (float)(int)b;
    asm volatile("" : "+f"(opaque) :: "memory");
    CASE(opaque)
}
