/* Warps and grids. */
#ifndef IK_PRIMITIVES_CUDA_WARP_CUH
#define IK_PRIMITIVES_CUDA_WARP_CUH

#include <stdint.h>

#define IK_DEVICE static __device__ __forceinline__

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

/* Each aligned group of `lanes` lanes, a power of two, gets its sum. The whole warp must call it.
 */
template <class Real> IK_DEVICE Real sum_of_lanes(Real value, int lanes = WARP) {
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

/* __syncthreads for warps that reach the barrier in different code, which it forbids. */
IK_DEVICE void sync_block() {
    __syncwarp();
    asm volatile("barrier.sync 0;" : : : "memory");
}

/* A barrier, numbered from 1 to 15, for `threads` of the block. Beside it, racecheck reports false
 * hazards across sync_block: see docs/architecture.md. */
IK_DEVICE void sync_warps(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" : : "r"(barrier), "r"(threads) : "memory");
}

IK_DEVICE int64_t thread_in_grid() {
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

#endif
