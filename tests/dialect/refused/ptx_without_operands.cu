extern "C" __global__ void k() {
    asm volatile("membar.gl;");  // error: inline PTX
}
