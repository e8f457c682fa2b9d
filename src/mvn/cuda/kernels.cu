/* The CUDA back end's table, and its choice among the three kernels for a solve. They all follow
 * one recurrence, so the choice never shows in the bits. */
#include "mvn/cuda/common.cuh"

namespace {

constexpr int LEAST_SHARED_ROWS = 8; /* for packing a factor to pay */
constexpr int FEW_ITEMS = 128;       /* too few to fill a card with a warp each */

void plan_solve(mvn_solve *job) {
    mvn_solve_take_rows(job, MVN_CONSTANT_ALONG);
    bool is_shared = job->batch.rows >= LEAST_SHARED_ROWS ||
                     (job->d > 4 * WARP && mvn_outers(&job->batch) <= FEW_ITEMS);
    if (job->log_weights || (job->d > mvn_register_limit(job->dtype) && is_shared))
        job->block = job->d <= 4 ? 4 : job->d <= 8 ? 8 : MVN_RUN;
}

ik_status solve(const ik_queue *queue, const mvn_solve *job) {
    if (job->block)
        return mvn_solve_in_tiles(queue, job);
    return job->d <= mvn_register_limit(job->dtype) ? mvn_solve_in_registers(queue, job)
                                                    : mvn_solve_by_warps(queue, job);
}

} // namespace

const mvn_kernels *mvn_gpu_kernels(void) {
    static const mvn_kernels kernels = {
        plan_solve,      mvn_cuda_pack,        solve,
        mvn_cuda_sum,    mvn_cuda_fold,        mvn_cuda_cholesky,
        mvn_cuda_map,    mvn_cuda_log_softmax, mvn_cuda_log_softmax_backward,
        mvn_cuda_shares,
    };
    return &kernels;
}
