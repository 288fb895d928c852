#include "cases.h"

#define ARITHMETIC(prefix)                                                                    \
    EACH_MODE(prefix##add, x, y) EACH_MODE(prefix##sub, x, y) EACH_MODE(prefix##mul, x, y)    \
    EACH_MODE(prefix##div, x, y) EACH_MODE(prefix##rcp, x) EACH_MODE(prefix##sqrt, x)
#define TO_INTEGERS(prefix) EACH_MODE(prefix##int, x) EACH_MODE(prefix##uint, x) EACH_MODE(prefix##ll, x) EACH_MODE(prefix##ull, x)

KERNEL(floats) {
    float x = __uint_as_float((unsigned)a), y = __uint_as_float((unsigned)b), z = __uint_as_float((unsigned)c);
    ARITHMETIC(__f) EACH_MODE(__fmaf, x, y, z) EACH_MODE(__fmaf_ieee, x, y, z) TO_INTEGERS(__float2) CASE(__saturatef(x))
    CASE(__fadd_rn(__fmul_rn(x, y), z))
}

KERNEL(doubles) {
    double x = __longlong_as_double(a), y = __longlong_as_double(b), z = __longlong_as_double(c);
    ARITHMETIC(__d) EACH_MODE(__fma, x, y, z) TO_INTEGERS(__double2) EACH_MODE(__double2float, x)
    CASE(__dadd_rn(__dmul_rn(x, y), z))
    CASE(__double2hiint(x)) CASE(__double2loint(x)) CASE(__hiloint2double((int)a, (int)b))
}
