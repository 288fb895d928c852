// Number `i` of a sequence comes from the seed and `i` alone, through Philox 4x32-10 (Salmon et al., 2011).
//
// The devices' own logarithms and cosines differ in their last bits. So these are series of the four
// basic operations, which round alike everywhere. REAL is float or double.

typedef REAL real;
typedef unsigned long long u64;

constexpr int DIGITS = sizeof(real) == 4 ? 24 : 53;
constexpr int TERMS = sizeof(real) == 4 ? 6 : 11;
constexpr real LN_2 = real(0.693147180559945309417);

__device__ void philox(u64 seed, u64 index, u64& first, u64& second) {
    unsigned a = unsigned(index), b = unsigned(index >> 32), c = 0, d = 0;
    unsigned low = unsigned(seed), high = unsigned(seed >> 32);
    for (int round = 0; round < 10; ++round) {
        u64 p = u64(0xD2511F53u) * a, q = u64(0xCD9E8D57u) * c;
        a = unsigned(q >> 32) ^ b ^ low, b = unsigned(q);
        c = unsigned(p >> 32) ^ d ^ high, d = unsigned(p);
        low += 0x9E3779B9u, high += 0xBB67AE85u;
    }
    first = u64(a) << 32 | b, second = u64(c) << 32 | d;
}

// Above 0, and up to 1.
__device__ real unit(u64 bits) {
    return real((bits >> (64 - DIGITS)) + 1) / real(1ull << DIGITS);
}

__device__ real logarithm(real x) {
    int exponent = 0;
    for (; x < real(0.75); x *= 2) --exponent;
    real s = (x - 1) / (x + 1), sum = 0;
#pragma unroll
    for (int n = TERMS; n >= 0; --n) sum = sum * (s * s) + real(1) / real(2 * n + 1);
    return 2 * s * sum + real(exponent) * LN_2;
}

// Of an angle of `turns` whole circles, up to one.
__device__ real cosine(real turns) {
    if (turns > real(0.5)) turns = 1 - turns;
    bool is_negative = turns > real(0.25);
    real angle = (is_negative ? real(0.5) - turns : turns) * real(6.28318530717958647693), sum = 1;
#pragma unroll
    for (int n = TERMS; n > 0; --n) sum = 1 - sum * (angle * angle) * (real(1) / real(2 * n * (2 * n - 1)));
    return is_negative ? -sum : sum;
}

__device__ real exponential(real x) {
    if (!(x > -800 && x < 800)) return exp(x);
    int exponent = int(x / LN_2);
    real rest = x - real(exponent) * LN_2, sum = 1;
#pragma unroll
    for (int n = 2 * TERMS; n > 0; --n) sum = 1 + sum * rest * (real(1) / real(n));
    return ldexp(sum, exponent);
}

enum Distribution { UNIFORM, NORMAL, LOG_NORMAL };

extern "C" __global__ void generate(real* out, u64 count, u64 seed, u64 offset, int distribution, real mean, real deviation) {
    u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x, first, second;
    if (i >= count) return;
    philox(seed, offset + i, first, second);
    real value = unit(first);
    if (distribution != UNIFORM) {
        // Box and Muller's transform.
        real square = -2 * logarithm(value);
        value = mean + deviation * sqrt(square > 0 ? square : real(0)) * cosine(unit(second));
    }
    out[i] = distribution == LOG_NORMAL ? exponential(value) : value;
}
