/* What the random family's CUDA kernels share. */
#ifndef IK_RANDOM_CUDA_KERNELS_CUH
#define IK_RANDOM_CUDA_KERNELS_CUH

#include "random/kernels.h"
#include "random/philox.h"
#include "runtime/cuda/launch.cuh"

constexpr int THREADS = 256;

/* A block for each tile. A grid reaches 2^42 elements or more, past any GPU's memory. */
inline unsigned ik_blocks_for(int64_t count, int tile) {
    return (unsigned)ik_min(ik_ceil_div(count, tile), INT32_MAX);
}

/* Block `number` of a current key's sequence. */
IK_DEVICE_INLINE ik_block ik_block_at(ik_random_key key, uint64_t number) {
    ik_block_lanes block = ik_philox(key, (uint32_t)number, (uint32_t)(number >> 32));
    return {block.w0, block.w1, block.w2, block.w3};
}

/* out[i] = value, cut to the output's width. */
__device__ inline void ik_store_integer(ik_view out, int bytes, int64_t i, uint64_t value) {
    i *= out.column_stride;
    if (bytes == 8)
        ((uint64_t *)out.data)[i] = value;
    else if (bytes == 4)
        ((uint32_t *)out.data)[i] = (uint32_t)value;
    else if (bytes == 2)
        ((uint16_t *)out.data)[i] = (uint16_t)value;
    else
        ((uint8_t *)out.data)[i] = (uint8_t)value;
}

ik_status ik_random_draw_cuda(const ik_queue *queue, const ik_draw_plan *plan);
ik_status ik_random_permute_cuda(const ik_queue *queue, const ik_permute_plan *plan);

#endif
