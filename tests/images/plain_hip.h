// Just enough of HIP for clang to compile the sources here without ROCm's headers.

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))

struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);

#define threadIdx (dim3{__builtin_amdgcn_workitem_id_x()})
#define blockIdx (dim3{__builtin_amdgcn_workgroup_id_x()})
#define blockDim (dim3{__builtin_amdgcn_workgroup_size_x()})
#define __syncthreads __builtin_amdgcn_s_barrier
