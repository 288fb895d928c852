// One 16-bit float and its pair. `half.h` and `bfloat16.h` each include this, with their names in
// the macros that it uses.

struct alignas(2) POLYGPU_RAW { unsigned short x; };
struct alignas(4) POLYGPU_RAW_TWO { unsigned short x, y; };

struct alignas(2) POLYGPU_ONE {
    // Libraries such as CCCL reach for the member by this name.
    unsigned short __x;

    POLYGPU_ONE() = default;
    __device__ constexpr POLYGPU_ONE(const POLYGPU_RAW& raw) : __x(raw.x) {}
#if POLYGPU_HAS_CONVERSIONS
    POLYGPU_INLINE POLYGPU_ONE(float value) : __x(POLYGPU_FORMAT::narrow(value)) {}
    POLYGPU_INLINE POLYGPU_ONE(double value) : __x(POLYGPU_FORMAT::from_double(value)) {}
#define POLYGPU_FROM(Integer)                                                                 \
    POLYGPU_INLINE POLYGPU_ONE(Integer value) : POLYGPU_ONE(polygpu::integer_for<POLYGPU_FORMAT>(value)) {}
    POLYGPU_FROM(int) POLYGPU_FROM(long) POLYGPU_FROM(long long)
    POLYGPU_FROM(unsigned) POLYGPU_FROM(unsigned long) POLYGPU_FROM(unsigned long long)
#undef POLYGPU_FROM

    // Only the conversion to float is implicit, so that mixing the two is never ambiguous.
    POLYGPU_INLINE operator float() const { return POLYGPU_FORMAT::widen(__x); }
    template <class Integer, class = typename polygpu::IfInteger<Integer>::type>
    POLYGPU_INLINE explicit operator Integer() const { return polygpu::whole_to<Integer>(*this); }

    // Warp reductions of the old kind read and write `volatile` shared memory.
    POLYGPU_INLINE operator float() const volatile { return POLYGPU_FORMAT::widen(__x); }
#endif
    POLYGPU_INLINE operator POLYGPU_RAW() const { return {__x}; }
    POLYGPU_INLINE operator POLYGPU_RAW() const volatile { return {__x}; }
    POLYGPU_INLINE POLYGPU_ONE& operator=(const POLYGPU_RAW& raw) { return __x = raw.x, *this; }
    POLYGPU_INLINE void operator=(const POLYGPU_RAW& raw) volatile { __x = raw.x; }
};

struct alignas(4) POLYGPU_TWO {
    POLYGPU_ONE x, y;

    POLYGPU_TWO() = default;
    __device__ constexpr POLYGPU_TWO(const POLYGPU_ONE& x, const POLYGPU_ONE& y) : x(x), y(y) {}
    __device__ constexpr POLYGPU_TWO(const POLYGPU_RAW_TWO& raw) : x(POLYGPU_RAW{raw.x}), y(POLYGPU_RAW{raw.y}) {}
    POLYGPU_INLINE operator POLYGPU_RAW_TWO() const { return {x.__x, y.__x}; }
#if POLYGPU_CUDA
    // Copied member by member, a pair would be split between two registers and joined again.
    POLYGPU_INLINE POLYGPU_TWO(const POLYGPU_TWO& other) { *this = other; }
    POLYGPU_INLINE POLYGPU_TWO& operator=(const POLYGPU_TWO& other) {
        return *(unsigned*)this = *(const unsigned*)&other, *this;
    }
#endif
};

namespace polygpu {

POLYGPU_INLINE Single bits_of(const POLYGPU_ONE& value) { return value.__x; }
POLYGPU_INLINE POLYGPU_ONE POLYGPU_NAME(to_, )(Single bits) { return POLYGPU_RAW{bits}; }
#if POLYGPU_CUDA
POLYGPU_INLINE Pair bits_of(const POLYGPU_TWO& pair) { return *(const Pair*)&pair; }
POLYGPU_INLINE POLYGPU_TWO POLYGPU_NAME(to_, )(Pair bits) { return *(const POLYGPU_TWO*)&bits; }
#else
POLYGPU_INLINE Pair bits_of(const POLYGPU_TWO& pair) { return reinterpret<Pair>(pair); }
POLYGPU_INLINE POLYGPU_TWO POLYGPU_NAME(to_, )(Pair bits) { return reinterpret<POLYGPU_TWO>(bits); }
#endif

// Its `type` exists only for these two, and `operand` only while their operators are switched on.
template <class Type> struct POLYGPU_NAME(If_, ) {};
template <> struct POLYGPU_NAME(If_, )<POLYGPU_ONE> {
    typedef POLYGPU_ONE type;
#if POLYGPU_HAS_OPERATORS
    typedef type operand;
#endif
};
template <> struct POLYGPU_NAME(If_, )<POLYGPU_TWO> {
    typedef POLYGPU_TWO type;
#if POLYGPU_HAS_PAIR_OPERATORS
    typedef type operand;
#endif
};

template <> struct Limits<POLYGPU_ONE> {
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false, is_exact = false;
    static constexpr bool has_infinity = true, has_quiet_NaN = true, is_bounded = true, is_modulo = false;
    static constexpr int radix = 2, digits = POLYGPU_FORMAT::digits;
    static constexpr int max_exponent = POLYGPU_FORMAT::max_exponent, min_exponent = 3 - max_exponent;
#define POLYGPU_CONSTANT(name, bits)                                                          \
    static __device__ constexpr POLYGPU_ONE name() { return POLYGPU_RAW{bits}; }
    POLYGPU_CONSTANT(min, 1 << (digits - 1)) POLYGPU_CONSTANT(denorm_min, 1)
    POLYGPU_CONSTANT(max, POLYGPU_FORMAT::infinity - 1)
    POLYGPU_CONSTANT(lowest, 0x8000 | (POLYGPU_FORMAT::infinity - 1))
    POLYGPU_CONSTANT(epsilon, POLYGPU_FORMAT::one - ((digits - 1) << (digits - 1)))
    POLYGPU_CONSTANT(infinity, POLYGPU_FORMAT::infinity) POLYGPU_CONSTANT(quiet_NaN, POLYGPU_FORMAT::nan)
#undef POLYGPU_CONSTANT
};

}  // namespace polygpu
