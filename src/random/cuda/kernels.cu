/* The random family's kernel table for CUDA. */
#include "random/cuda/kernels.cuh"

/* A launch of its own, so that every block of the draw has read the counter first. */
static __global__ void advance_kernel(uint64_t *counter) {
    counter[1]++;
}

static ik_status advance(const ik_queue *queue, uint64_t *counter) {
    return ik_cuda_launch(queue, "advancing the random counter", advance_kernel, 1, 1, 0, counter);
}

const ik_random_kernels ik_random_gpu_kernels = {ik_random_draw_cuda, ik_random_permute_cuda,
                                                 advance};
