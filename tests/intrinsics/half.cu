#include "cases.h"

typedef __half One;
typedef __half2 Two;
#define NAME(before, after) before##half##after
#define BROADCAST __half2half2
#define DIVISION_STEPS 0
#include "float16.h"
