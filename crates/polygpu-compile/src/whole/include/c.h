// What C has in the place of language.h.

#undef __host__
#undef __device__
#undef __global__
#define __host__
#define __device__
#define __global__
#define __align__(bytes) __attribute__((aligned(bytes)))

#define POLYGPU_VECTORS(name, T)                                                              \
    typedef struct name##1 { T x; } name##1;                                                  \
    typedef struct __align__(2 * sizeof(T)) name##2 { T x, y; } name##2;                      \
    typedef struct name##3 { T x, y, z; } name##3;                                            \
    typedef struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; } name##4;
POLYGPU_VECTORS(char, signed char) POLYGPU_VECTORS(uchar, unsigned char)
POLYGPU_VECTORS(short, short) POLYGPU_VECTORS(ushort, unsigned short)
POLYGPU_VECTORS(int, int) POLYGPU_VECTORS(uint, unsigned)
POLYGPU_VECTORS(long, long) POLYGPU_VECTORS(ulong, unsigned long)
POLYGPU_VECTORS(longlong, long long) POLYGPU_VECTORS(ulonglong, unsigned long long)
POLYGPU_VECTORS(float, float) POLYGPU_VECTORS(double, double)
#undef POLYGPU_VECTORS
typedef struct dim3 { unsigned x, y, z; } dim3;
