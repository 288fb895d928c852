// From sm_70 on, these two calls of __syncwarp() meet.
extern "C" __global__ void k(int* out) {
    __shared__ int box[2];
    if (threadIdx.x < 16) {
        if (threadIdx.x == 0) box[0] = 9;
        __syncwarp();
        if (threadIdx.x == 0) atomicExch(out, box[1]);
    } else { if (threadIdx.x == 16) box[1] = 7;
        __syncwarp();
        if (threadIdx.x == 16) atomicAdd(out + 1, box[0]);
    }
}
