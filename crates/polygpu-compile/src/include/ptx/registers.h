// PTX's types and registers, on which the other files of this folder build. `ptx/instructions.txt`
// says which instruction calls what.
#pragma once
#include "polygpu/rounding.h"

#define POLYGPU_CLOBBER __asm__ __volatile__("" ::: "memory")
#define POLYGPU_REFUSED(name, message) __device__ __attribute__((error(message))) void name();

namespace polygpu {
struct HalfFormat;
struct BrainFormat;
}

namespace polygpu::ptx {

typedef bool pred;
typedef unsigned char u8, b8;
typedef unsigned short u16, b16;
typedef unsigned u32, b32;
typedef unsigned long long u64, b64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef float f32;
typedef double f64;

// One 16-bit float, or a pair.
template <class Format, class Bits> struct Small { Bits bits; };
typedef Small<HalfFormat, u16> f16;
typedef Small<HalfFormat, u32> f16x2;
typedef Small<BrainFormat, u16> bf16;
typedef Small<BrainFormat, u32> bf16x2;

// These only tell what the bits of a register mean.
struct tf32 {};
struct s4 {};
struct u4 {};
typedef struct e4m3 {} e4m3x2;
typedef struct e5m2 {} e5m2x2;
struct s16x2 { typedef s16 Part; };
struct u16x2 { typedef u16 Part; };

// The modifiers that change what a function does. The translator finds their names here.
typedef u64 Mode;
constexpr Mode dot_rn = 1, dot_rz = 1 << 1, dot_rm = 1 << 2, dot_rp = 1 << 3, dot_rna = 1 << 4;
constexpr Mode dot_rni = 1 << 5, dot_rzi = 1 << 6, dot_rmi = 1 << 7, dot_rpi = 1 << 8;
constexpr Mode dot_ftz = 1 << 9, dot_sat = 1 << 10, dot_satfinite = 1 << 11, dot_relu = 1 << 12;
constexpr Mode dot_NaN = 1 << 13, dot_xorsign = 1 << 14;
constexpr Mode dot_hi = 1 << 17, dot_wide = 1 << 18, dot_cc = 1 << 19, dot_shiftamt = 1 << 20, dot_clamp = 1 << 21;
constexpr Mode dot_and = 1 << 22, dot_or = 1 << 23, dot_xor = 1 << 24, dot_add = 1 << 25, dot_trans = 1 << 26;
constexpr Mode dot_global = 1 << 27, dot_shared = 1 << 28, dot_cta = 1 << 29, dot_sys = 1 << 30;
constexpr Mode dot_volatile = 1ull << 31, dot_relaxed = 1ull << 32, dot_acquire = 1ull << 33, dot_release = 1ull << 34;
constexpr Mode dot_acq_rel = dot_acquire | dot_release, dot_cv = dot_volatile, dot_wt = dot_volatile;
constexpr Mode dot_cg = 1ull << 35, dot_cs = 1ull << 36, dot_lu = dot_cs;

template <class One, class Other> constexpr bool same = false;
template <class One> constexpr bool same<One, One> = true;
template <class Type> constexpr bool is_real = same<Type, f32> || same<Type, f64>;
template <class Type> constexpr bool has_sign = same<Type, s8> || same<Type, s16> || same<Type, s32> || same<Type, s64>;
template <class Type> constexpr bool is_small = false;
template <class Format, class Bits> constexpr bool is_small<Small<Format, Bits>> = true;
template <class Type> constexpr u32 width_of = 8 * sizeof(Type);

template <bool Condition, class Yes, class No> struct Choice { typedef Yes type; };
template <class Yes, class No> struct Choice<false, Yes, No> { typedef No type; };
template <bool Condition, class Yes, class No> using Choose = typename Choice<Condition, Yes, No>::type;
template <size_t Bytes> using Unsigned = Choose<Bytes == 1, u8, Choose<Bytes == 2, u16, Choose<Bytes == 4, u32, u64>>>;
template <size_t Bytes> using Signed = Choose<Bytes == 1, s8, Choose<Bytes == 2, s16, Choose<Bytes == 4, s32, s64>>>;
template <class Type> using BitsOf = Unsigned<sizeof(Type)>;
template <class Type> POLYGPU_INLINE BitsOf<Type> bits_in(Type value) { return reinterpret<BitsOf<Type>>(value); }

// Registers in braces.
template <class Type, int Count> struct Vector { Type each[Count]; };

// An operand that may be a number or a predicate.
struct Size { u32 value; bool is_predicate; };

// A register or a constant, as the type that an instruction takes. Only constants are signed or floats.
template <class Type, class Source> POLYGPU_INLINE Type as(Source source) {
    if constexpr (same<Type, pred>) return source != 0;
    else if constexpr (same<Type, Size>) return {u32(source), same<Source, pred>};
    else if constexpr (is_real<Type> && (is_real<Source> || has_sign<Source>)) return Type(source);
    else if constexpr (is_real<Source>) return as<Type>(bits_in(Choose<sizeof(Type) == 8, f64, f32>(source)));
    else return reinterpret<Type>(BitsOf<Type>(source));
}

template <class Type, class Value> POLYGPU_INLINE Type result(Value value) { return Type(value); }
template <class Type, class Part, int Count> POLYGPU_INLINE Type result(Vector<Part, Count> parts) {
    Type whole = 0;
    for (int i = 0; i < Count; i++) whole |= Type(parts.each[i]) << i * width_of<Part>;
    return whole;
}
template <class Part, class Whole> POLYGPU_INLINE auto unpack(Whole whole) {
    Vector<Part, sizeof(Whole) / sizeof(Part)> parts;
    for (u32 i = 0; i < sizeof(Whole) / sizeof(Part); i++) parts.each[i] = Part(whole >> i * width_of<Part>);
    return parts;
}

// A register that is wider than a signed result gets its sign.
template <class Register, class Type> POLYGPU_INLINE void assign(Register& to, Type value) {
    if constexpr (has_sign<Type> || same<Type, pred>) to = Register(value);
    else to = Register(bits_in(value));
}

// Between the operands of an `asm` statement and its registers.
template <class Register, class Operand> POLYGPU_INLINE Register read(Operand operand) {
    if constexpr (sizeof operand == sizeof(Register)) return reinterpret<Register>(operand);
    else return (Register)operand;
}
template <class Operand, class Register> POLYGPU_INLINE void write(Operand& operand, Register value) {
    auto unqualified = [](auto plain) { return plain; };
    operand = read<decltype(unqualified(operand))>(value);
}
template <class Operand> POLYGPU_INLINE auto constant(Operand operand) { return Choose<is_real<Operand>, Operand, s64>(operand); }

POLYGPU_INLINE u32 thread_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
// To PTX a warp has 32 lanes, whatever the dialect.
POLYGPU_INLINE u32 lane() { return polygpu_lane_id() % 32; }

// A register that one statement leaves for the next. Where both are inlined, AMD's compiler passes it
// on directly, and stores only its last value.
template <class Register, int Number> POLYGPU_INLINE Register& kept() {
    static __shared__ Register each[1024];
    return each[thread_rank()];
}

#if POLYGPU_ROCM
extern "C" __device__ unsigned long long __ockl_steadyctr_u64();
// The counter runs at 100 MHz.
POLYGPU_INLINE u64 nanoseconds() { return __ockl_steadyctr_u64() * 10; }
#else
POLYGPU_INLINE u64 nanoseconds() { return clock64(); }
#endif

#define POLYGPU_COMPARISON(name, holds) template <class Type> POLYGPU_INLINE bool is_##name(Type a, Type b) { return holds; }
POLYGPU_COMPARISON(eq, a == b) POLYGPU_COMPARISON(ne, a < b || a > b) POLYGPU_COMPARISON(lt, a < b)
POLYGPU_COMPARISON(le, a <= b) POLYGPU_COMPARISON(gt, a > b) POLYGPU_COMPARISON(ge, a >= b)
POLYGPU_COMPARISON(lo, bits_in(a) < bits_in(b)) POLYGPU_COMPARISON(ls, bits_in(a) <= bits_in(b))
POLYGPU_COMPARISON(hi, bits_in(a) > bits_in(b)) POLYGPU_COMPARISON(hs, bits_in(a) >= bits_in(b))
POLYGPU_COMPARISON(equ, !(a < b || a > b)) POLYGPU_COMPARISON(neu, a != b) POLYGPU_COMPARISON(ltu, !(a >= b))
POLYGPU_COMPARISON(leu, !(a > b)) POLYGPU_COMPARISON(gtu, !(a <= b)) POLYGPU_COMPARISON(geu, !(a < b))
POLYGPU_COMPARISON(num, a == a && b == b) POLYGPU_COMPARISON(nan, a != a || b != b)
#undef POLYGPU_COMPARISON

template <Mode mode> POLYGPU_INLINE bool combine(bool holds, bool other) {
    return mode & dot_and ? holds && other : mode & dot_or ? holds || other : mode & dot_xor ? holds != other : holds;
}
template <Mode mode> POLYGPU_INLINE bool set_both(bool holds, bool other, bool& opposite) {
    return opposite = combine<mode>(!holds, other), combine<mode>(holds, other);
}

// What `set` gives: one as a float, and all ones as an integer.
template <class Type> POLYGPU_INLINE Type truth(bool holds) {
    u32 bits = same<Type, f32> ? 0x3f800000 : same<Type, f16> || same<Type, f16x2> ? 0x3c00 : is_small<Type> ? 0x3f80 : ~0u;
    return as<Type>(holds ? bits : 0);
}
template <class Type> POLYGPU_INLINE Type truths(bool low, bool high) {
    return as<Type>(u16(bits_in(truth<Type>(low))) | bits_in(truth<Type>(high)) << 16);
}

// The nearest value of another integer type.
template <class Type, class Source> POLYGPU_INLINE Type clamp_to(Source value) {
    constexpr u64 most = ~0ull >> (64 - width_of<Type> + has_sign<Type>);
    constexpr s64 least = has_sign<Type> ? ~most : 0;
    if (has_sign<Source> && s64(value) < 0) return Type(s64(value) < least ? least : s64(value));
    return Type(u64(value) > most ? most : u64(value));
}

}  // namespace polygpu::ptx

// The source may have macros with the names `polygpu` and `ptx`.
namespace polygpu_ptx = polygpu::ptx;
