/* What linear attention's CUDA kernels share. */
#ifndef IK_ATTENTION_LINEAR_CUDA_SCAN_CUH
#define IK_ATTENTION_LINEAR_CUDA_SCAN_CUH

#include "attention/common/cuda/common.cuh"
#include "attention/linear/scan.h"

constexpr int STEP = ATTENTION_STEP, CHUNK = ATTENTION_CHUNK;

/* Launches the pass's scans, which have one shape. Sets *taken to false instead if the loaded code
 * has no tensor-core kernels, or the shape's tiles do not fit in shared memory. */
ik_status attention_scan_on_tensor_cores(const ik_queue *queue, const attention_pass *job,
                                         bool *taken);

/* Launches the scans of the short sequences of a pass that has no state, and sets `short_tokens`.
 * Does neither if the loaded code has no tensor-core kernels. */
ik_status attention_short_scan_on_tensor_cores(const ik_queue *queue, attention_pass *job);

/* The scans, and the gradient of the decays, by Hopper's kernels for some dtypes and shapes. */
ik_status attention_scan_on_hopper(const ik_queue *queue, const attention_pass *job, bool *taken);
bool attention_goes_in_order_on_hopper(const ik_queue *queue, const attention_problem *problem);
ik_status attention_gates_on_hopper(const ik_queue *queue, const attention_gate_job *job,
                                    bool *taken);

/* A scan's block: the scans of one range are neighbours, so that they share reads through L2. */
struct ScanBlock {
    const attention_scan *scan;
    attention_range range;
    int column_block;
    bool has_work;
};

IK_DEVICE ScanBlock find_scan_block(const attention_pass &job, unsigned column_blocks) {
    unsigned task = blockIdx.x / column_blocks, count = job.count;
    const unsigned heads = job.problem.heads;
    int64_t range = task / count;
    if (job.in_order)
        range +=
            (task / count / heads * (ik_ceil_div(job.problem.tokens, job.problem.segment) - 1) +
             job.segment) *
            heads;
    ScanBlock block = {&job.scans[task % count], attention_locate_segment(&job.problem, range),
                       (int)(blockIdx.x % column_blocks)};
    const bool is_short = job.short_tokens && block.range.length <= job.short_tokens;
    block.has_work = block.range.exists && !is_short &&
                     !(job.summarises && attention_is_last(block.scan, &block.range));
    return block;
}

inline int64_t scan_tasks(const attention_pass *job) {
    const attention_problem *problem = &job->problem;
    return job->count * (job->in_order ? problem->sequences * problem->heads
                                       : attention_range_count(problem, problem->segment));
}

/* Stores a segment's total decay, for the fold. One whole warp calls it. */
template <class Real>
IK_DEVICE void store_segment_decay(const attention_problem &problem, const attention_scan &scan,
                                   const attention_range &range) {
    double log_prefix = 0;
    for (int64_t token = range.from + threadIdx.x * STEP; problem.gated && token < range.to;
         token += WARP * STEP) {
        const Real *last =
            (const Real *)problem.table +
            attention_table_row(&problem, &range, ik_min(token + STEP, range.to) - 1);
        log_prefix += (double)last[TOKEN_LOG_PREFIX] + last[TOKEN_LOG_PREFIX_LOW];
    }
    log_prefix = sum_of_lanes(log_prefix);
    if (threadIdx.x == 0)
        *attention_segment_decay(&problem, &scan, &range) = exp2(log_prefix);
}

#endif
