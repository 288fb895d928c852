// Runs until the host raises the flag.
extern "C" __global__ void until(const volatile unsigned* flag) {
    while (*flag == 0) {}
}
