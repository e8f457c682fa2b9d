/* Forward substitution for larger factors that few rows share: a warp takes one item, and each
 * lane one entry of z in a block of 32.
 *
 * Floor: reading the lower triangle once. The order is mvn_solve's.
 */
#include "mvn/cuda/common.cuh"

namespace {

constexpr int STEP = 8; /* entries of a factor's row that a lane loads at once */

template <typename T>
__global__ void solve_by_warps(const __grid_constant__ mvn_solve job, int64_t items, access way,
                               int64_t *bad_index) {
    extern __shared__ piece<char> shared[];
    const int64_t item = thread_in_grid() / WARP;
    if (item >= items)
        return;
    const mvn_batch &batch = job.batch;
    const int64_t outer = item / batch.rows, row = item - outer * batch.rows;
    const int d = job.d, lane = threadIdx.x % WARP;
    T *z = (T *)shared + threadIdx.x / WARP * d;
    const T *factor = item_at<T>(batch, job.factor, outer, 0);
    const T *value = item_at<T>(batch, job.value, outer, row);
    const T *loc = item_at<T>(batch, job.loc, outer, row);
    const int64_t step = job.factor.j;

    T squares = 0;
    for (int first = 0; first < d; first += WARP) {
        const int i = min(first + lane, d - 1); /* spare lanes repeat the last entry */
        const T *own = factor + i * job.factor.i;
        T entry = value[i * job.value.j] - (job.loc.data ? loc[i * job.loc.j] : 0);
        T diagonal = own[i * step];
#pragma unroll 2
        for (int j = 0; j < first; j += STEP) {
            T part[STEP];
            load_entries(part, own + j * step, step, STEP, way);
#pragma unroll
            for (int k = 0; k < STEP; k++)
                entry = fma(-part[k], z[j + k], entry);
        }
        T block[WARP];
        load_entries(block, own + first * step, step, i - first, way);
        T reciprocal = 1 / checked_diagonal(diagonal), run = 0;
#pragma unroll
        for (int k = 0; k < WARP; k++) {
            if (first + k >= d)
                break;
            T solved = __shfl_sync(WHOLE_WARP, entry * reciprocal, k);
            if (k < i - first)
                entry = fma(-block[k], solved, entry);
            run = fma(solved, solved, run);
            if (k == MVN_RUN - 1) {
                squares += run;
                run = 0;
            }
        }
        squares += run;
        if (first + lane < d)
            z[i] = entry * reciprocal;
        __syncwarp();
    }

    if (job.solution.data) {
        T *solution = item_at<T>(batch, job.solution, outer, row);
        T scale = scale_of<T>(job, outer, row);
        for (int i = lane; i < d; i += WARP)
            solution[i * job.solution.j] = z[i] * scale;
    }
    if (!job.density.data)
        return;
    T logs = sum_logs_by_warp(factor, job.factor.i + step, d);
    T density = fma((T)-0.5, squares, normaliser_of(logs, d));
    if (lane == 0)
        *item_at<T>(batch, job.density, outer, row) =
            isfinite(density) ? density : settle_extreme(job, outer, row, 0, bad_index);
}

template <typename T> ik_status launch(const ik_queue *queue, const mvn_solve &job) {
    size_t z_bytes = job.d * sizeof(T);
    int warps = (int)ik_min(4, IK_DEFAULT_SHARED_BYTES / z_bytes);
    int64_t items = mvn_outers(&job.batch) * job.batch.rows;
    return launch_over(queue, "solving with a factor per row", solve_by_warps<T>, items, warps,
                       warps * WARP, warps * z_bytes, job, items,
                       access_of<T>(job.factor, job.d, job.factor.i), queue->bad_index);
}

} // namespace

ik_status mvn_solve_by_warps(const ik_queue *queue, const mvn_solve *job) {
    return job->dtype == IK_FLOAT32 ? launch<float>(queue, *job) : launch<double>(queue, *job);
}
