// Keeps one thread busy for so many ticks of the device's clock.
extern "C" __global__ void spin(long long ticks) {
    long long start = clock64();
    while (clock64() - start < ticks) {}
}
