// From sm_70 on, two shuffles with one mask pair up across branches.
extern "C" __global__ void k(int* out) {
    int t = threadIdx.x;

    if (t & 1) {
        int got = __shfl_xor_sync(0xffffffff, 100 + t, 1);
        if (t == 1) atomicAdd(out + 1, got);
    } else {
        int got = __shfl_xor_sync(0xffffffff, 200 + t, 1);
        if (t == 0) atomicExch(out, got);
    }
}
