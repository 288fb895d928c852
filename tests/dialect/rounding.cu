// How often floating point rounds. `FUSES` says whether plain `a * b + c` is to round only once.
#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__

// The compiler cannot know the result.
template <class Real> __device__ Real hidden(Real value) {
    volatile Real copy = value;
    return copy;
}

extern "C" __global__ void check(int* failed) {
    // The last bit of each square is lost when it is rounded.
    auto f = [] { return hidden(1 + 0x1p-12f); };
    auto d = [] { return hidden(1 + 0x1p-27); };
    float minus_f = hidden(-1 - 0x1p-11f);
    double minus_d = hidden(-1 - 0x1p-26);
    CHECK(f() * f() + minus_f == (FUSES ? 0x1p-24f : 0) && d() * d() + minus_d == (FUSES ? 0x1p-54 : 0));
    CHECK(__fadd_rn(__fmul_rn(f(), f()), minus_f) == 0 && __dadd_rn(__dmul_rn(d(), d()), minus_d) == 0);
    CHECK(__fmul_rn(f(), f()) + minus_f == 0 && __fadd_rn(f() * f(), minus_f) == 0 && __dsub_rn(d() * d(), -minus_d) == 0);
    CHECK(__fmaf_rn(f(), f(), minus_f) == 0x1p-24f && __fma_rn(d(), d(), minus_d) == 0x1p-54);
    CHECK(__fdiv_rn(hidden(1.0f), hidden(3.0f)) == 0x1.555556p-2f && hidden(1.0) / hidden(3.0) == 0x1.5555555555555p-2);
    CHECK(__fsqrt_rn(hidden(2.0f)) == 0x1.6a09e6p0f && __frsqrt_rn(hidden(3.0f)) == 0x1.279a74p-1f);

    // A compensated sum needs these to stay as they are written.
    float large = hidden(0x1p24f), small = hidden(0.25f);
    CHECK((small + large) - large == 0);

    __half tie(hidden(1.00048828125 + 1e-12));
    CHECK(*(unsigned short*)&tie == 0x3c01);
#if !FUSES
    __half h = hidden(1 + 0x1p-6f);
    CHECK((float)(h * h + __half(hidden(-1 - 0x1p-5f))) == 0);
#endif
}

#ifdef OTHER_KERNEL
extern "C" __global__ void other(half2*, nv_bfloat162*) {}
#endif
