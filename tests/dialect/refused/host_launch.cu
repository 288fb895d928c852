extern "C" __global__ void k(int* out) { *out = 1; }

int main() { int* out; cudaMallocManaged(&out, 4); k<<<1, 1>>>(out); }  // error: host code
