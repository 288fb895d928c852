#include "cases.h"

typedef __nv_bfloat16 One;
typedef __nv_bfloat162 Two;
#define NAME(before, after) before##bfloat16##after
#define BROADCAST __bfloat162bfloat162
// NVIDIA's division is approximate, which shows among the subnormals.
#define DIVISION_STEPS 1
#include "float16.h"
