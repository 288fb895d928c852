// Infinity and NaN as constant expressions, under names that leave the usual ones free.
#pragma once
#if POLYGPU_CUDA
#define POLYGPU_INFINITY __INFINITY__
#define POLYGPU_NAN __NAN__
#else
#define POLYGPU_INFINITY __builtin_inff()
#define POLYGPU_NAN __builtin_nanf("")
#endif
