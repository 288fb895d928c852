// The bits of a half, to and from float, on a CPU.
namespace polygpu {
struct Binary16 {
    static POLYGPU_INLINE unsigned short narrow(float value) {
        unsigned bits = __float_as_uint(value), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
        if (size > 0x7f800000) return 0x7fff;
        if (size >= 0x47800000) return sign | 0x7c00;
        // Below 2^-14 the step is 2^-24, as it is for floats from 0.5: the addition rounds.
        if (size < 0x38800000) return sign | (__float_as_uint(__uint_as_float(size) + 0.5f) & 0x7ff);
        return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    }
    static POLYGPU_INLINE float widen(unsigned short bits) {
        unsigned sign = (bits & 0x8000u) << 16, size = bits & 0x7fffu;
        if (size < 0x400) return __uint_as_float(sign | __float_as_uint(size * 0x1p-24f));
        return __uint_as_float(sign | ((size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000)));
    }
};
}
