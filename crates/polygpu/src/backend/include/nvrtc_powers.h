// NVRTC 12.0's `pow` of an integer exponent calls these, which it does not define.
#pragma once
inline __device__ float powif(float x, int y) { return powf(x, (float)y); }
inline __device__ double powi(double x, int y) { return pow(x, (double)y); }
