// Cases that are one PTX instruction. A kind of operand has a constraint, a C++ type, and a way from
// a word of input and to the bits that are compared.
#include "cases.h"

#define IN_H(x) "h"((unsigned short)(x))
#define IN_R(x) "r"((unsigned)(x))
#define IN_L(x) "l"((Word)(x))
#define IN_F(x) "f"(__uint_as_float((unsigned)(x)))
#define IN_D(x) "d"(__longlong_as_double(x))

#define INTO_H(steps, text, ...) INTO(unsigned short, "=h", d, steps, text, __VA_ARGS__)
#define INTO_R(steps, text, ...) INTO(unsigned, "=r", d, steps, text, __VA_ARGS__)
#define INTO_L(steps, text, ...) INTO(Word, "=l", d, steps, text, __VA_ARGS__)
#define INTO_F(steps, text, ...) INTO(float, "=f", d, steps, text, __VA_ARGS__)
#define INTO_D(steps, text, ...) INTO(double, "=d", d, steps, text, __VA_ARGS__)
#define INTO_f16(steps, text, ...) INTO(unsigned short, "=h", __ushort_as_half(d), steps, text, __VA_ARGS__)
#define INTO_bf16(steps, text, ...) INTO(unsigned short, "=h", __ushort_as_bfloat16(d), steps, text, __VA_ARGS__)
#define INTO_f16x2(steps, text, ...) INTO(unsigned, "=r", pair<__half2>(d), steps, text, __VA_ARGS__)
#define INTO_bf16x2(steps, text, ...) INTO(unsigned, "=r", pair<__nv_bfloat162>(d), steps, text, __VA_ARGS__)
// An approximate result counts with the precision of a bfloat16.
#define INTO_NEAR_F(steps, text, ...) INTO(float, "=f", __float2bfloat16(d), 1, text, __VA_ARGS__)
#define INTO_NEAR_D(steps, text, ...) INTO(double, "=d", __double2bfloat16(d), 1, text, __VA_ARGS__)
#define IN_f16 IN_H
#define IN_bf16 IN_H
#define IN_f16x2 IN_R
#define IN_bf16x2 IN_R

#define INTO(Type, constraint, compared, steps, text, ...)                                    \
    { Type d; asm volatile(text : constraint(d) : __VA_ARGS__); recorder.record(bits(compared), steps, text); }

template <class Pair> __device__ Pair pair(unsigned word) {
    Pair both;
    memcpy((void*)&both, &word, sizeof word);
    return both;
}

#define ANY(To, text, ...) INTO_##To(0, text, __VA_ARGS__)
#define FROM(To, From, name) ANY(To, name " %0, %1;", IN_##From(a))
#define ONE(Kind, name) FROM(Kind, Kind, name)
#define TWO(Kind, name) ANY(Kind, name " %0, %1, %2;", IN_##Kind(a), IN_##Kind(b))
#define THREE(Kind, name) ANY(Kind, name " %0, %1, %2, %3;", IN_##Kind(a), IN_##Kind(b), IN_##Kind(c))
// Both predicates that `name` sets, with `more` as its last operand.
#define SETP(Kind, name, more)                                                                \
    ANY(R, "{ .reg .pred p, q, r; .reg .b32 t; setp.ne.u32 r, %3, 0; " name " p|q, %1, %2" more "; " \
           "selp.u32 t, 2, 0, q; mov.u32 %0, t; @p add.u32 %0, t, 1; }", IN_##Kind(a), IN_##Kind(b), IN_R(c & 1))
#define TEST(Kind, name, operands) ANY(R, "{ .reg .pred p; " name " p, " operands "; selp.u32 %0, 1, 0, p; }", IN_##Kind(a), IN_##Kind(b))
