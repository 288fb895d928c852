#define POLYGPU_BACKEND "host"

POLYGPU_INLINE unsigned polygpu_lane_id() {
    return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % POLYGPU_WARP_SIZE;
}

namespace polygpu {
POLYGPU_INLINE unsigned* grid_barrier() { return __polygpu::launch->grid_barrier; }
POLYGPU_INLINE void not_cooperative() { __polygpu::fault("polygpu_grid_sync() needs a cooperative launch"); }
POLYGPU_INLINE void relax() { __nanosleep(0); }
}
