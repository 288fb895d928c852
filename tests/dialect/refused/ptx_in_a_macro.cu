#define READ(name, to) \
    asm("mov.u32 %0, %%" #name ";" : "=r"(to))

extern "C" __global__ void k(unsigned* out) {
    READ(laneid, out[0]);
    READ(envreg3, out[1]);  // error: `%envreg3` is not translated
}
