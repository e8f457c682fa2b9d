/* Conditioning each point on its nearest rows: a warp finds them by a scan, and a regression gives
 * the variance that they leave. */
#include "gp/kernel/cuda/expression.cuh"
#include "gp/kernel/cuda/shortlist.cuh"
#include "gp/kernel/regression.h"

namespace {

constexpr int SEARCH_WARPS = 4;

/* Less the query's own prior, which orders nothing. */
__device__ double expression_distance(const ik_gp_job &job, int64_t row, int64_t point) {
    const double *other = point_of(job.x2, ik_min(point, job.x2.rows - 1));
    return ik_gp_job_prior(&job, other) -
           2 * expression_between(job.expression, point_of(job.x1, row), other);
}

template <bool PLAIN>
__global__ void __launch_bounds__(SEARCH_WARPS *WARP)
    find_nearest(Pairs<double> pairs, ik_gp_job job, int capacity, int32_t *neighbours) {
    extern __shared__ double lists[];
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, keep = job.neighbour_count;
    int64_t row = (int64_t)blockIdx.x * SEARCH_WARPS + warp;
    if (row >= job.x1.rows)
        return;
    Shortlist list = {lists + warp * capacity,
                      (int32_t *)(lists + SEARCH_WARPS * capacity) + warp * capacity, 0};
    const double *query = packed_at(pairs.rows, pairs.dims, row);
    double limit = INFINITY;
    for (int64_t first = 0; first < job.x2.rows; first += BLOCK) {
        const double *points = pairs.points + first * pairs.dims + lane;
        double t[BLOCK / WARP] = {};
#pragma unroll 4
        for (int64_t k = 0; PLAIN && k < pairs.dims; k++)
#pragma unroll
            for (int i = 0; i < BLOCK / WARP; i++) {
                double difference =
                    (query[k * BLOCK] - points[k * BLOCK + i * WARP]) * pairs.frame.scales[k];
                t[i] = fma(difference, difference, t[i]);
            }
#pragma unroll
        for (int i = 0; i < BLOCK / WARP; i++) {
            int64_t point = first + i * WARP + lane;
            if (!PLAIN)
                t[i] = expression_distance(job, row, point);
            list.add(t[i] < limit && point < job.x2.rows, t[i], (int32_t)point);
        }
        if (list.count > capacity - BLOCK) {
            list.prune(keep);
            limit = list.distances[keep - 1];
        }
    }
    list.prune(keep);
    for (int i = lane; i < keep; i += WARP)
        neighbours[row * keep + i] = list.rows[i];
}

} // namespace

ik_status ik_gp_condition_cuda(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    int64_t m = job->x1.rows;
    ik_arena arena = ik_arena_at(queue->workspace);
    Pairs<double> pairs = lay_out_pairs<double>(arena, job);
    int32_t *neighbours = IK_TAKE(&arena, int32_t, m * job->neighbour_count);
    ik_gp_regression regression = {
        job->kernel,
        {(double *)job->x2.data, job->noise, (double *)job->summaries2.data},
        {(double *)job->x1.data, nullptr, (double *)job->summaries1.data},
        m,
        job->summaries1.columns,
        job->neighbour_count,
        neighbours,
        IK_GP_LOCAL_JITTER};
    regression.variances = (double *)job->out.data;
    if (ik_gp_answer_query(&arena, used))
        return ik_gp_regress_gpu(queue, &regression, used);

    int capacity = Shortlist::capacity_for(max(4 * BLOCK, 2 * job->neighbour_count));
    IK_TRY(pack_pairs(queue, job, pairs));
    IK_TRY(ik_cuda_launch(queue, "finding the nearest rows",
                          job->expression ? find_nearest<false> : find_nearest<true>,
                          ik_ceil_div(m, SEARCH_WARPS), SEARCH_WARPS * WARP,
                          SEARCH_WARPS * capacity * (sizeof(double) + sizeof(int32_t)), pairs, *job,
                          capacity, neighbours));
    ik_queue rest = *queue;
    rest.workspace += arena.used;
    return ik_gp_regress_gpu(&rest, &regression, nullptr);
}
