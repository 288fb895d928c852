// The short names of <sys/types.h>, which nvcc has on Linux.
#pragma once
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef decltype((char*)0 - (char*)0) ssize_t;
typedef long clock_t, time_t;
