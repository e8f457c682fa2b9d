/* The CUDA back end's table, and its choice among the kernels for a solve. They all follow
 * one recurrence, so the choice never affects the results. */
#include "mvn/cuda/common.cuh"

#include <isokern/mvn.h>

namespace {

constexpr int LEAST_SHARED_ROWS = 8; /* for packing a factor to pay */
constexpr int FEW_ITEMS = 128;       /* too few to fill a card with a warp each */
constexpr int LEAST_STATE_ROWS = 64; /* for staging them to pay */

/* Whether a warp for each item beats tiles, which take two more launches and solve for the
 * components one after another. */
bool is_small_mixture(const mvn_solve &job) {
    const int64_t few_items = 4096 * ik_min(1 + job.d / 8, 8);
    return job.components <= WARP && job.d <= 4 * WARP &&
           mvn_outers(&job.batch) * job.batch.rows <= few_items / job.components;
}

bool packs(const mvn_solve &job) {
    const int64_t outers = mvn_outers(&job.batch);
    if (job.components)
        return !is_small_mixture(job);
    if (job.goal != MVN_WHITEN)
        return true;
    return job.d > mvn_register_limit(job.dtype) &&
           (job.batch.rows >= LEAST_SHARED_ROWS || (job.d > 4 * WARP && outers <= FEW_ITEMS));
}

void plan_solve(mvn_solve *job) {
    mvn_solve_take_rows(job, MVN_CONSTANT_ALONG);
    job->block = packs(*job) ? MVN_RUN : 0;
}

/* Whether the job is a table of densities, with each row's states side by side. */
bool is_table_of_states(const mvn_solve &job) {
    return !job.solution.item.data && !job.loc.row && job.batch.rows >= LEAST_STATE_ROWS &&
           mvn_states_of(job) > 1 &&
           llabs(job.density.stride[job.batch.axes - 1]) < llabs(job.density.row);
}

ik_status solve(const ik_queue *queue, const mvn_solve *job) {
    if (job->goal != MVN_WHITEN)
        return mvn_gradient_in_tiles(queue, job);
    if (job->block)
        return mvn_solve_in_tiles(queue, job);
    if (job->components || job->d > mvn_register_limit(job->dtype))
        return mvn_solve_by_warps(queue, job);
    return is_table_of_states(*job) ? mvn_solve_states(queue, job)
                                    : mvn_solve_in_registers(queue, job);
}

} // namespace

const mvn_kernels *mvn_gpu_kernels(void) {
    static const mvn_kernels kernels = {
        plan_solve,
        mvn_cuda_pack,
        solve,
        mvn_cuda_sum,
        mvn_cuda_fold,
        mvn_cuda_cholesky,
        mvn_cuda_map,
        mvn_cuda_log_softmax,
        mvn_cuda_log_softmax_backward,
        mvn_cuda_responsibilities,
        IK_MVN_MAX_DIMENSION,
        {120, 80},
    };
    return &kernels;
}
