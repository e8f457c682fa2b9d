/* What the CUDA kernels share; see quantum/run/kernels.h. */
#ifndef IK_QUANTUM_RUN_CUDA_COMMON_CUH
#define IK_QUANTUM_RUN_CUDA_COMMON_CUH

#include "primitives/cuda/warp.cuh"
#include "quantum/run/rotation.h"
#include "runtime/cuda/launch.cuh"

constexpr int WARP_BITS = 5, BLOCK_BITS = 8, BLOCK = 1 << BLOCK_BITS;
constexpr int HELD_BITS = QUANTUM_HELD_BITS, HELD = QUANTUM_HELD;

template <typename real> struct alignas(2 * sizeof(real)) amplitude { real re, im; };

/* The copy of a kernel template for the job's precision. */
#define FOR_DTYPE(job, kernel) ((job)->dtype == IK_FLOAT32 ? kernel<float> : kernel<double>)

template <typename real> IN_KERNEL real from_lane_across(real value, int flip) {
    return __shfl_xor_sync(ALL_LANES, value, flip);
}

/* Negates the value if the lowest bit is set. */
IN_KERNEL float negated_if(unsigned bit, float value) {
    return __uint_as_float(__float_as_uint(value) ^ bit << 31);
}

IN_KERNEL double negated_if(unsigned bit, double value) {
    return __hiloint2double(__double2hiint(value) ^ (int)(bit << 31), __double2loint(value));
}

/* Sums over aligned groups of 2^bits threads, or over the warp if that is less. The whole warp
 * must call it. */
template <typename real> IN_KERNEL real sum_in_warp(real value, int bits) {
    for (int step = 0; step < bits && step < WARP_BITS; step++)
        value += from_lane_across(value, 1 << step);
    return value;
}

inline unsigned blocks_for(int64_t threads, int block = BLOCK) {
    return (unsigned)ik_ceil_div(threads, block);
}

bool quantum_cuda_can_inline(const ik_gpu_properties *gpu, const quantum_job *job,
                             const quantum_pass *pass, size_t bytes);
ik_status quantum_cuda_apply(const ik_queue *queue, const quantum_job *job,
                             const quantum_pass *pass);
ik_status quantum_cuda_undo(const ik_queue *queue, const quantum_job *job,
                            const quantum_pass *pass);
ik_status quantum_cuda_expect(const ik_queue *queue, const quantum_job *job, int first, int count,
                              double *out);
ik_status quantum_cuda_seed(const ik_queue *queue, const quantum_job *job);

#endif
