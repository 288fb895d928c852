// The functions of <mma.h> on NVIDIA's cards, where each is one function that the compiler has built in.
#pragma once

namespace nvcuda::wmma {

#define POLYGPU_LOAD(Use, Type, Word, call, ...)                                              \
    template <class Layout>                                                                   \
    POLYGPU_INLINE void load_matrix_sync(fragment<Use, __VA_ARGS__, Type, Layout>& to, const polygpu::wmma::Stored<Type>::type* from, unsigned stride) { \
        if constexpr (polygpu::wmma::is_by_column<Layout>) call((Word*)&to, (const Word*)from, stride, 1); \
        else call((Word*)&to, (const Word*)from, stride, 0);                                  \
    }
#define POLYGPU_FACTORS(Type, Word, family, suffix, ...)                                      \
    POLYGPU_LOAD(matrix_a, Type, Word, family##_ld_a##suffix, __VA_ARGS__) POLYGPU_LOAD(matrix_b, Type, Word, family##_ld_b##suffix, __VA_ARGS__)

#define POLYGPU_SUMS(Type, Word, load, store, ...)                                            \
    POLYGPU_YIELDING void load_matrix_sync(fragment<accumulator, __VA_ARGS__, Type>& to, const Type* from, unsigned stride, layout_t layout) { \
        if (layout == mem_row_major) load((Word*)&to, (const Word*)from, stride, 0);          \
        else load((Word*)&to, (const Word*)from, stride, 1);                                  \
    }                                                                                         \
    POLYGPU_YIELDING void store_matrix_sync(Type* to, const fragment<accumulator, __VA_ARGS__, Type>& from, unsigned stride, layout_t layout) { \
        if (layout == mem_row_major) store((Word*)to, (Word*)&from, stride, 0);               \
        else store((Word*)to, (Word*)&from, stride, 1);                                       \
    }

// The layouts and the saturation have to be constants. Only the integers' functions saturate.
#define POLYGPU_PRODUCT(Type, Word, Result, ResultWord, Sum, SumWord, saturates, call, ...)   \
    template <class First, class Second>                                                      \
    POLYGPU_INLINE void mma_sync(fragment<accumulator, __VA_ARGS__, Result>& d, const fragment<matrix_a, __VA_ARGS__, Type, First>& a, \
                                 const fragment<matrix_b, __VA_ARGS__, Type, Second>& b, const fragment<accumulator, __VA_ARGS__, Sum>& c, bool saturate = false) { \
        constexpr int layouts = 2 * polygpu::wmma::is_by_column<First> + polygpu::wmma::is_by_column<Second>; \
        if (saturates && saturate) call((ResultWord*)&d, (const Word*)&a, (const Word*)&b, (const SumWord*)&c, layouts, saturates); \
        else call((ResultWord*)&d, (const Word*)&a, (const Word*)&b, (const SumWord*)&c, layouts, 0); \
    }

#define POLYGPU_EACH_SHAPE(each) each(m16n16k16, 16, 16, 16) each(m32n8k16, 32, 8, 16) each(m8n32k16, 8, 32, 16)

#if __CUDA_ARCH__ >= 700
#define POLYGPU_HALVES(shape, ...)                                                            \
    POLYGPU_FACTORS(__half, int, __hmma_##shape, , __VA_ARGS__)                               \
    POLYGPU_SUMS(__half, int, __hmma_##shape##_ld_c_f16, __hmma_##shape##_st_c_f16, __VA_ARGS__) \
    POLYGPU_SUMS(float, float, __hmma_##shape##_ld_c_f32, __hmma_##shape##_st_c_f32, __VA_ARGS__) \
    POLYGPU_PRODUCT(__half, int, __half, int, __half, int, 0, __hmma_##shape##_mma_f16f16, __VA_ARGS__) \
    POLYGPU_PRODUCT(__half, int, __half, int, float, float, 0, __hmma_##shape##_mma_f16f32, __VA_ARGS__) \
    POLYGPU_PRODUCT(__half, int, float, float, __half, int, 0, __hmma_##shape##_mma_f32f16, __VA_ARGS__) \
    POLYGPU_PRODUCT(__half, int, float, float, float, float, 0, __hmma_##shape##_mma_f32f32, __VA_ARGS__)
POLYGPU_EACH_SHAPE(POLYGPU_HALVES)
#undef POLYGPU_HALVES
#endif

#if __CUDA_ARCH__ >= 720
#define POLYGPU_BYTES(shape, ...)                                                             \
    POLYGPU_FACTORS(signed char, int, __imma_##shape, _s8, __VA_ARGS__)                       \
    POLYGPU_FACTORS(unsigned char, int, __imma_##shape, _u8, __VA_ARGS__)                     \
    POLYGPU_SUMS(int, int, __imma_##shape##_ld_c, __imma_##shape##_st_c_i32, __VA_ARGS__)     \
    POLYGPU_PRODUCT(signed char, int, int, int, int, int, 1, __imma_##shape##_mma_s8, __VA_ARGS__) \
    POLYGPU_PRODUCT(unsigned char, int, int, int, int, int, 1, __imma_##shape##_mma_u8, __VA_ARGS__)
POLYGPU_EACH_SHAPE(POLYGPU_BYTES)
#undef POLYGPU_BYTES
#endif

#if __CUDA_ARCH__ >= 800
#define POLYGPU_BRAINS(shape, ...)                                                            \
    POLYGPU_FACTORS(__nv_bfloat16, int, __mma_bf16_##shape, , __VA_ARGS__)                    \
    POLYGPU_PRODUCT(__nv_bfloat16, int, float, float, float, float, 0, __mma_bf16_##shape##_mma_f32, __VA_ARGS__)
POLYGPU_EACH_SHAPE(POLYGPU_BRAINS)
#undef POLYGPU_BRAINS

POLYGPU_FACTORS(precision::tf32, int, __mma_tf32_m16n16k8, , 16, 16, 8)
POLYGPU_SUMS(float, float, __mma_tf32_m16n16k8_ld_c, __mma_m16n16k8_st_c_f32, 16, 16, 8)
POLYGPU_PRODUCT(precision::tf32, int, float, float, float, float, 0, __mma_tf32_m16n16k8_mma_f32, 16, 16, 8)
POLYGPU_FACTORS(double, double, __dmma_m8n8k4, , 8, 8, 4)
POLYGPU_SUMS(double, double, __dmma_m8n8k4_ld_c, __dmma_m8n8k4_st_c_f64, 8, 8, 4)
POLYGPU_PRODUCT(double, double, double, double, double, double, 0, __dmma_m8n8k4_mma_f64, 8, 8, 4)

POLYGPU_YIELDING float __float_to_tf32(float value) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return __uint_as_float(bits);
}
#endif

#undef POLYGPU_EACH_SHAPE
#undef POLYGPU_PRODUCT
#undef POLYGPU_SUMS
#undef POLYGPU_FACTORS
#undef POLYGPU_LOAD

}  // namespace nvcuda::wmma
