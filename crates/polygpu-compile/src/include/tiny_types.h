// The types of the floats of 8 bits and fewer: one value, a pair and four. Every conversion is
// explicit. Their headers each include this, with `POLYGPU_EACH_TYPE` and the two switches.

#if POLYGPU_HAS_CONSTRUCTORS
#define POLYGPU_CONSTRUCTORS(...) __VA_ARGS__
#else
#define POLYGPU_CONSTRUCTORS(...)
#endif
#if POLYGPU_HAS_CASTS
#define POLYGPU_CASTS(...) __VA_ARGS__
#else
#define POLYGPU_CASTS(...)
#endif

#define POLYGPU_FROM(Name, Type, Format)                                                      \
    POLYGPU_INLINE explicit Name(Type a) : __x(Format::narrow(polygpu::for_float8(a))) {}
#define POLYGPU_SCALAR(Name, Storage, Format)                                                 \
    struct Name {                                                                             \
        Storage __x;                                                                          \
        Name() = default;                                                                     \
        POLYGPU_CONSTRUCTORS(                                                                 \
            POLYGPU_FROM(Name, float, Format) POLYGPU_FROM(Name, double, Format)              \
            POLYGPU_FROM(Name, __half, Format) POLYGPU_FROM(Name, __nv_bfloat16, Format)      \
            template <class Integer, class = decltype(Integer() % 1)> POLYGPU_FROM(Name, Integer, Format)) \
        POLYGPU_CASTS(                                                                        \
            POLYGPU_INLINE explicit operator float() const { return Format::widen(__x); }     \
            POLYGPU_INLINE explicit operator double() const { return (float)*this; }          \
            POLYGPU_INLINE explicit operator __half() const { return __float2half((float)*this); } \
            POLYGPU_INLINE explicit operator __nv_bfloat16() const { return __float2bfloat16((float)*this); } \
            POLYGPU_INLINE explicit operator bool() const { return (float)*this != 0; }       \
            template <class Integer, class = typename polygpu::IfInteger<Integer>::type>      \
            POLYGPU_INLINE explicit operator Integer() const { return polygpu::whole_to<Integer>((float)*this); }) \
    };
#define POLYGPU_VECTORS(Pair, PairStorage, Quad, QuadStorage, Format)                         \
    struct Pair {                                                                             \
        PairStorage __x;                                                                      \
        Pair() = default;                                                                     \
        POLYGPU_CONSTRUCTORS(template <class Two, class = decltype(Two().y)> POLYGPU_FROM(Pair, Two, Format)) \
        POLYGPU_CASTS(                                                                        \
            POLYGPU_INLINE explicit operator __half2() const { return Format::to_halves(__x); } \
            POLYGPU_INLINE explicit operator float2() const { return Format::widen_pair(__x); }) \
    };                                                                                        \
    struct Quad {                                                                             \
        QuadStorage __x;                                                                      \
        Quad() = default;                                                                     \
        POLYGPU_CONSTRUCTORS(                                                                 \
            template <class Two> POLYGPU_INLINE explicit Quad(Two a, Two b)                   \
                : __x(Pair(a).__x | (QuadStorage)Pair(b).__x << 4 * sizeof __x) {}            \
            POLYGPU_INLINE explicit Quad(float4 a) : Quad(make_float2(a.x, a.y), make_float2(a.z, a.w)) {} \
            template <class Four, class = decltype(Four().w)> POLYGPU_INLINE explicit Quad(Four a) \
                : Quad(make_double2(a.x, a.y), make_double2(a.z, a.w)) {})                    \
        POLYGPU_CASTS(POLYGPU_INLINE explicit operator float4() const {                       \
            float2 a = Format::widen_pair((PairStorage)__x), b = Format::widen_pair((PairStorage)(__x >> 4 * sizeof __x)); \
            return make_float4(a.x, a.y, b.x, b.y);                                           \
        })                                                                                    \
    };
#define POLYGPU_TYPES(family, name, Format)                                                   \
    POLYGPU_SCALAR(__nv_##family##_##name, __nv_##family##_storage_t, Format)                 \
    POLYGPU_VECTORS(__nv_##family##x2_##name, __nv_##family##x2_storage_t,                    \
                    __nv_##family##x4_##name, __nv_##family##x4_storage_t, Format)
POLYGPU_EACH_TYPE

#undef POLYGPU_EACH_TYPE
#undef POLYGPU_TYPES
#undef POLYGPU_VECTORS
#undef POLYGPU_SCALAR
#undef POLYGPU_FROM
#undef POLYGPU_CASTS
#undef POLYGPU_CONSTRUCTORS
#undef POLYGPU_HAS_CASTS
#undef POLYGPU_HAS_CONSTRUCTORS
