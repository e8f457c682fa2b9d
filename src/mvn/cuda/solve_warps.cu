/* Forward substitution for larger factors that few rows share, and small mixtures: a warp takes one
 * item, and each lane one entry of z in a block of 32.
 *
 * Floor: reading the lower triangle once. The order is mvn_solve's.
 */
#include "mvn/cuda/softmax.cuh"

namespace {

constexpr int STEP = 8; /* entries of a factor's row that a lane loads at once */
constexpr int MIXING_WARPS = 8;

/* Leaves z in the warp's shared memory, and returns the density if the job wants one. */
template <typename T>
__device__ __forceinline__ T solve_item(const mvn_solve &job, int64_t outer, int64_t row,
                                        int component, access mode, T *z, int64_t *bad_index) {
    const mvn_batch &batch = job.batch;
    const int d = job.d, lane = threadIdx.x % WARP;
    const T *factor = item_at<T>(batch, job.factor, outer, 0) + component * job.factor_step;
    const T *value = item_at<T>(batch, job.value, outer, row);
    const T *loc = item_at<T>(batch, job.loc, outer, row) + component * job.loc_step;
    const int64_t step = job.factor.item.column_stride;

    T squares = 0, run = 0;
    for (int first = 0; first < d; first += WARP) {
        const int i = min(first + lane, d - 1); /* spare lanes repeat the last entry */
        const T *own = factor + i * job.factor.item.row_stride;
        T entry = value[i * job.value.item.column_stride] -
                  (job.loc.item.data ? loc[i * job.loc.item.column_stride] : 0);
        T diagonal = own[i * step];
#pragma unroll 2
        for (int j = 0; j < first; j += STEP) {
            T part[STEP];
            load_entries(part, own + j * step, step, STEP, mode);
#pragma unroll
            for (int k = 0; k < STEP; k++)
                entry = fma(-part[k], z[j + k], entry);
        }
        T block[WARP];
        load_entries(block, own + first * step, step, i - first, mode);
        T reciprocal = 1 / checked_diagonal(diagonal);
#pragma unroll
        for (int k = 0; k < WARP; k++) {
            if (first + k >= d)
                break;
            T solved = __shfl_sync(ALL_LANES, entry * reciprocal, k);
            if (k < i - first)
                entry = fma(-block[k], solved, entry);
            run = fma(solved, solved, run);
            if (k % 4 == 3 && mvn_ends_run(first + k, d)) {
                squares += run;
                run = 0;
            }
        }
        if (first + lane < d)
            z[i] = entry * reciprocal;
        __syncwarp();
    }

    if (!job.density.item.data)
        return 0;
    T logs = sum_logs_by_warp(factor, job.factor.item.row_stride + step, d);
    T density = fma((T)-0.5, squares + run, normaliser_of(logs, d));
    return isfinite(density) || lane > 0
               ? density
               : resolve_non_finite(job, outer, row, component, bad_index);
}

template <typename T>
__global__ void solve_by_warps(const __grid_constant__ mvn_solve job, int64_t items, access mode,
                               int64_t *bad_index) {
    extern __shared__ packet<char> shared[];
    const int64_t item = thread_in_grid() / WARP;
    if (item >= items)
        return;
    const int64_t outer = item / job.batch.rows, row = item - outer * job.batch.rows;
    const int lane = threadIdx.x % WARP;
    T *z = (T *)shared + threadIdx.x / WARP * job.d;
    const T density = solve_item(job, outer, row, 0, mode, z, bad_index);
    if (job.density.item.data && lane == 0)
        *item_at<T>(job.batch, job.density, outer, row) = density;
    if (!job.solution.item.data)
        return;
    T *solution = item_at<T>(job.batch, job.solution, outer, row);
    const T scale = scale_of<T>(job, outer, row);
    for (int i = lane; i < job.d; i += WARP)
        solution[i * job.solution.item.column_stride] = z[i] * scale;
}

/* A block takes one row of a small mixture, which spares the launches that prepare a large one. */
template <typename T>
__global__ void __launch_bounds__(MIXING_WARPS *WARP)
    mix_by_warps(const __grid_constant__ mvn_solve job, access mode, int64_t *bad_index) {
    extern __shared__ packet<char> shared[];
    __shared__ T densities[WARP];
    const int64_t outer = blockIdx.x / job.batch.rows, row = blockIdx.x - outer * job.batch.rows;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, count = (int)job.components;
    for (int k = warp; k < count; k += MIXING_WARPS) {
        const T density =
            solve_item(job, outer, row, k, mode, (T *)shared + warp * job.d, bad_index);
        if (lane == 0)
            densities[k] = density;
    }
    __syncthreads();
    if (warp > 0)
        return;
    auto logit = [&](int64_t k) { return (double)((const T *)job.logits)[k * job.logit_step]; };
    double most, total;
    find_softmax(count, WARP, logit, most, total);
    const T term = lane < count ? densities[lane] + (T)(logit(lane) - most - log(total)) : 0;
    log_sum<T> mixture;
    for (int k = 0; k < count; k++)
        mixture.add(__shfl_sync(ALL_LANES, term, k));
    if (lane > 0)
        return;
    const T result = mixture.result();
    if (isnan(result))
        report_item(job, outer, row, bad_index);
    *item_at<T>(job.batch, job.density, outer, row) = result;
}

template <typename T> ik_status launch(const ik_queue *queue, const mvn_solve &job) {
    const size_t z_bytes = job.d * sizeof(T);
    const int64_t items = mvn_outers(&job.batch) * job.batch.rows;
    const access mode =
        access_of<T>(job.factor, job.d, job.factor.item.row_stride | job.factor_step);
    if (job.components) {
        const int warps = (int)ik_min(MIXING_WARPS, job.components);
        return launch_over(queue, "solving a small mixture", mix_by_warps<T>, items, 1,
                           warps * WARP, warps * z_bytes, job, mode, queue->bad_index);
    }
    const int warps = (int)ik_min(4, IK_DEFAULT_SHARED_BYTES / z_bytes);
    return launch_over(queue, "solving with a factor per row", solve_by_warps<T>, items, warps,
                       warps * WARP, warps * z_bytes, job, items, mode, queue->bad_index);
}

} // namespace

ik_status mvn_solve_by_warps(const ik_queue *queue, const mvn_solve *job) {
    return job->dtype == IK_FLOAT32 ? launch<float>(queue, *job) : launch<double>(queue, *job);
}
