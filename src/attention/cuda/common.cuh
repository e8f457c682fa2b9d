/* What attention's CUDA kernels share. */
#ifndef IK_ATTENTION_CUDA_COMMON_CUH
#define IK_ATTENTION_CUDA_COMMON_CUH

#include "attention/pieces.h"
#include "core/cuda/launch.cuh"
#include "primitives/cuda/fragments.cuh"

constexpr int WARP = 32, STEP = ATTENTION_STEP, CHUNK = ATTENTION_CHUNK;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr int REGISTERS = 65536;           /* of a multiprocessor */
constexpr int BLOCK_OVERHEAD_BYTES = 1024; /* of shared memory, which the driver takes */

/* Launches the pass's scans, which have one shape. Sets *taken to false instead if the loaded code
 * has no tensor-core kernels, or the shape's tiles do not fit in shared memory. */
ik_status attention_scan_on_tensor_cores(const ik_queue *queue, const attention_pass *job,
                                         bool *taken);

/* The same, and the gradient of the decays, by Hopper's kernels for some dtypes and shapes. */
ik_status attention_scan_on_hopper(const ik_queue *queue, const attention_pass *job, bool *taken);
ik_status attention_gates_on_hopper(const ik_queue *queue, const attention_gate_job *job,
                                    bool *taken);

/* An element of q, k, v or the like, in the state's precision. */
template <class Real> IK_DEVICE Real load_real(const void *data, int dtype, int64_t at) {
    if constexpr (sizeof(Real) == 8)
        return ((const double *)data)[at];
    else
        return ik_load_float(data, dtype, at);
}

template <class Real> IK_DEVICE void store_real(void *data, int dtype, int64_t at, Real value) {
    if constexpr (sizeof(Real) == 8)
        ((double *)data)[at] = value;
    else
        ik_store_float(data, dtype, at, value);
}

template <class Real> IK_DEVICE Real sum_of_lanes(Real value, int lanes = WARP) {
    for (int span = lanes / 2; span > 0; span /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, span);
    return value;
}

/* A scan's block: the scans of one piece are neighbours, so that they share reads through L2. */
struct ScanBlock {
    const attention_scan *scan;
    attention_piece piece;
    int column_block;
    bool has_work;
};

IK_DEVICE ScanBlock find_scan_block(const attention_pass &job, unsigned column_blocks) {
    unsigned task = blockIdx.x / column_blocks, count = job.count;
    ScanBlock block = {&job.scans[task % count],
                       attention_locate_segment(&job.problem, task / count),
                       (int)(blockIdx.x % column_blocks)};
    const bool is_short = job.short_tokens && block.piece.length <= job.short_tokens;
    block.has_work = block.piece.exists && !is_short &&
                     !(job.summarises && attention_is_last(block.scan, &block.piece));
    return block;
}

inline int64_t scan_tasks(const attention_pass *job) {
    return attention_piece_count(&job->problem, job->problem.segment) * job->count;
}

/* Too many blocks must fail the launch, not wrap round. */
inline unsigned grid_of(int64_t blocks) {
    return (unsigned)ik_min(blocks, UINT32_MAX);
}

/* By one whole warp. */
template <class Real>
IK_DEVICE void store_segment_decay(const attention_problem &problem, const attention_scan &scan,
                                   const attention_piece &piece) {
    double level = 0;
    for (int64_t token = piece.from + threadIdx.x * STEP; problem.gated && token < piece.to;
         token += WARP * STEP) {
        const Real *last =
            (const Real *)problem.table +
            attention_table_row(&problem, &piece, ik_min(token + STEP, piece.to) - 1);
        level += (double)last[TOKEN_LEVEL] + last[TOKEN_LEVEL_LOW];
    }
    level = sum_of_lanes(level);
    if (threadIdx.x == 0)
        *attention_joint_decay(&problem, &scan, &piece) = exp2(level);
}

#endif
