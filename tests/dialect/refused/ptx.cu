extern "C" __global__ void k(float* out) {
    asm("ex2.approx.f32 %0, %0;" : "+f"(*out));  // error: inline PTX
}
