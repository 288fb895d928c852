// Device maths and the 16-bit floats.

extern "C" __global__ void maths(const double* values, float* single, double* twice, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    double d = values[i];
    float f = (float)d;
    single += 8 * i, twice += 8 * i;
    single[0] = sqrtf(f), single[1] = rsqrtf(f), single[2] = expf(f), single[3] = logf(f);
    single[4] = sinf(f), single[5] = tanhf(f), single[6] = powf(f, 1.5f), single[7] = fmaf(f, f, 1);
    twice[0] = sqrt(d), twice[1] = rsqrt(d), twice[2] = exp(d), twice[3] = log(d);
    twice[4] = sin(d), twice[5] = tanh(d), twice[6] = pow(d, 1.5), twice[7] = fma(d, d, 1.0);
}

extern "C" __global__ void bits(const unsigned* values, unsigned* out, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned value = values[i];
    out += 5 * i;
    out[0] = __popc(value), out[1] = __clz(value), out[2] = __ffs(value), out[3] = __brev(value);
    out[4] = __umulhi(value, 0x9e3779b9u);
}

// Rounds two floats, and gives both, their sum, difference and product, and the first one squared
// and negated. `wide` gets the same results as floats.
template <class T, class Narrow, class Widen>
__device__ void arithmetic(const float* pairs, T* out, float* wide, unsigned n,
                           Narrow narrow, Widen widen) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    T a = narrow(pairs[2 * i]), b = T(pairs[2 * i + 1]), sum = a;
    sum += b;
    T results[] = {a, b, sum, __hsub(a, b), a * b, __hmul(a, a), -a};
    for (unsigned j = 0; j < 7; j++) out[7 * i + j] = results[j], wide[7 * i + j] = widen(results[j]);
}

extern "C" __global__ void halves(const float* pairs, half* out, float* wide, unsigned n) {
    arithmetic(pairs, out, wide, n, [](float x) { return __float2half(x); },
               [](__half x) { return __half2float(x); });
}

extern "C" __global__ void bfloats(const float* pairs, __nv_bfloat16* out, float* wide, unsigned n) {
    arithmetic(pairs, out, wide, n, [](float x) { return __float2bfloat16(x); },
               [](__nv_bfloat16 x) { return __bfloat162float(x); });
}
