// <hip/hip_bfloat16.h>: HIP's older bfloat16, which hipRTC has already.
#pragma once
#if !POLYGPU_ROCM
struct hip_bfloat16 {
    unsigned short data;

    enum truncate_t { truncate };
    hip_bfloat16() = default;
    POLYGPU_INLINE explicit hip_bfloat16(float value) : data(polygpu::Brain16::narrow(value)) {}
    POLYGPU_INLINE explicit hip_bfloat16(float value, truncate_t)
        : data(value == value ? __float_as_uint(value) >> 16 : 0x7fff) {}
    POLYGPU_INLINE operator float() const { return polygpu::Brain16::widen(data); }
    POLYGPU_INLINE hip_bfloat16& operator=(float value) { return *this = hip_bfloat16(value); }
    static POLYGPU_INLINE hip_bfloat16 round_to_bfloat16(float value) { return hip_bfloat16(value); }
    POLYGPU_INLINE hip_bfloat16 operator-() const { return hip_bfloat16(-float(*this)); }
};

#define POLYGPU_OPERATOR(op)                                                                  \
    POLYGPU_INLINE hip_bfloat16 operator op(hip_bfloat16 a, hip_bfloat16 b) { return hip_bfloat16(float(a) op float(b)); } \
    POLYGPU_INLINE hip_bfloat16& operator op##=(hip_bfloat16& a, hip_bfloat16 b) { return a = a op b; }
POLYGPU_OPERATOR(+) POLYGPU_OPERATOR(-) POLYGPU_OPERATOR(*) POLYGPU_OPERATOR(/)
#undef POLYGPU_OPERATOR
#endif
