// CUDA's vector types: plain structs, with its sizes and alignments and no operators.

#define POLYGPU_VECTORS(name, T)                                                              \
    struct name##1 { T x; };                                                                  \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                        \
    struct name##3 { T x, y, z; };                                                            \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };             \
    __device__ inline name##1 make_##name##1(T x) { return {x}; }                             \
    __device__ inline name##2 make_##name##2(T x, T y) { return {x, y}; }                     \
    __device__ inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }             \
    __device__ inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
POLYGPU_VECTORS(char, signed char)
POLYGPU_VECTORS(uchar, unsigned char)
POLYGPU_VECTORS(short, short)
POLYGPU_VECTORS(ushort, unsigned short)
POLYGPU_VECTORS(int, int)
POLYGPU_VECTORS(uint, unsigned)
POLYGPU_VECTORS(long, long)
POLYGPU_VECTORS(ulong, unsigned long)
POLYGPU_VECTORS(longlong, long long)
POLYGPU_VECTORS(ulonglong, unsigned long long)
POLYGPU_VECTORS(float, float)
POLYGPU_VECTORS(double, double)
#undef POLYGPU_VECTORS

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};
