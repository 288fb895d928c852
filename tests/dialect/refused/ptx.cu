__device__ void unreached() { asm volatile("pmevent 1;"); }

extern "C" __global__ void k(float* out) {
    asm("ex2.approx.f32 %0, %0;" : "+f"(*out));
    asm volatile("exit;");  // error: the inline PTX `exit` is not translated
}
