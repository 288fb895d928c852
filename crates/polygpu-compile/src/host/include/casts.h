// A cast of a float to an integer that cannot hold it saturates, as on a GPU. C++ leaves it undefined,
// so the rewriter sends each cast of the source through `Cast`.

namespace __polygpu {

template <class X> constexpr bool is_floating = false;
template <> inline constexpr bool is_floating<float> = true;
template <> inline constexpr bool is_floating<double> = true;

template <class X> struct Referred { using type = X; };
template <class X> struct Referred<X&> { using type = X; };

template <bool> struct Only {};
template <> struct Only<true> { using type = int; };

// A GPU converts to `Wide`, and keeps the low bits of that.
template <class To, class Wide> struct Saturated {
    To value;

    template <class X, typename Only<!__is_class(X) && !__is_union(X)>::type = 0>
    __forceinline__ constexpr Saturated(X x) : value(convert(x)) {}
    // An object may have no copy, or convert only if it is not const.
    template <class X, class Bare = typename Referred<X>::type, typename Only<__is_class(Bare) || __is_union(Bare)>::type = 0>
    __forceinline__ constexpr Saturated(X&& x) : value((To)static_cast<X&&>(x)) {}
    __forceinline__ constexpr operator To() const { return value; }

    template <class X> __forceinline__ static constexpr To convert(X x) {
        if constexpr (is_floating<X>)
            if (!__builtin_is_constant_evaluated()) return To(saturate<Wide>(x));
        return (To)x;
    }
};

template <class To> struct Through { using type = To; };
#define POLYGPU_THROUGH(To, Wide)                                                             \
    template <> struct Through<To> { using type = Saturated<To, Wide>; };                     \
    template <> struct Through<const To> : Through<To> {};
#define POLYGPU_EACH_SIGN(To, Wide) POLYGPU_THROUGH(signed To, Wide) POLYGPU_THROUGH(unsigned To, unsigned Wide)
POLYGPU_THROUGH(char, int)
POLYGPU_EACH_SIGN(char, int) POLYGPU_EACH_SIGN(short, int) POLYGPU_EACH_SIGN(int, int)
POLYGPU_EACH_SIGN(long, long) POLYGPU_EACH_SIGN(long long, long long)
#undef POLYGPU_THROUGH
#undef POLYGPU_EACH_SIGN

// It is `To` itself, unless that is an integer.
template <class To> using Cast = typename Through<To>::type;

}  // namespace __polygpu

#define POLYGPU_TO_WHOLE(Whole, name, rounding)                                               \
    inline Whole name##f(float x) { return __polygpu::saturate<Whole>(rounding(x)); }         \
    inline Whole name(float x) { return name##f(x); }                                         \
    inline Whole name(double x) { return __polygpu::saturate<Whole>(rounding(x)); }           \
    template <class T, class = decltype(T() % 1)> inline Whole name(T x) { return name(double(x)); }
POLYGPU_TO_WHOLE(long, lrint, rint) POLYGPU_TO_WHOLE(long long, llrint, rint)
POLYGPU_TO_WHOLE(long, lround, round) POLYGPU_TO_WHOLE(long long, llround, round)
#undef POLYGPU_TO_WHOLE
