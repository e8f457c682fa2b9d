/* Densities and solutions for rows that share packed factors, and mixtures.
 *
 * Floor per item: d (d + 5) / 2 instructions, or its bytes. The order is mvn_solve's, and a
 * mixture takes a running log-sum-exp over the components, ascending.
 */
#include "mvn/cuda/softmax.cuh"
#include "mvn/cuda/tiles.cuh"

namespace {

template <typename T, bool HOLDS_FACTOR>
__global__ void __launch_bounds__(TILE_THREADS, sizeof(T) == 4 ? 4 : 2)
    solve_in_tiles(const __grid_constant__ mvn_solve job, const __grid_constant__ tiling plan) {
    extern __shared__ packet<char> shared[];
    tile_walk<T> walk(job, plan, shared);
    const T *log_weights = (const T *)job.log_weights;
    log_sum<T> mixture[ROWS];

    /* Leaves the densities among the numbers, or in the mixture. */
    auto use_state = [&](int64_t state, const T *packed, own_rows<T> means) {
        const own_rows<T> numbers =
            walk.own(plan.numbers + (log_weights ? 0 : (int)state), plan.number_pitch);
        const T log_weight = log_weights ? log_weights[state] : 0;
        solve_rows(plan.row, packed, walk.own(plan.values), means, walk.own(plan.z),
                   job.solution.item.data, &numbers);
        if (threadIdx.y > 0 || !job.density.item.data)
            return;
        T density[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            density[r] = fma((T)-0.5, *numbers.at(r, 0), packed[plan.row.start(plan.row.panels)]);
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            if (walk.own_row(r) < walk.rows && !isfinite(density[r]))
                density[r] = resolve_non_finite(job, walk.outer + (log_weights ? 0 : state),
                                                walk.row + walk.own_row(r), log_weights ? state : 0,
                                                plan.bad_index);
#pragma unroll
        for (int r = ROWS - 1; r >= 0; r--)
            if (log_weights)
                mixture[r].add(density[r] + log_weight);
            else
                *numbers.at(r, 0) = density[r];
    };
    auto store_mixture = [&] {
        T *out = item_at<T>(job.batch, job.density, walk.outer, walk.row);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            T result = mixture[r].result();
            mixture[r] = {};
            if (threadIdx.y > 0 || walk.own_row(r) >= walk.rows)
                continue;
            if (isnan(result))
                report_item(job, walk.outer, walk.row + walk.own_row(r), plan.bad_index);
            out[walk.own_row(r) * job.density.row] = result;
        }
    };
    auto store_table = [&] {
        T *out = item_at<T>(job.batch, job.density, walk.outer, walk.row);
        const global_layout view = {job.density.row,
                                    job.density.stride[max(0, job.batch.axes - 1)]};
        __syncthreads();
        walk.all.template for_each_entry<1>(
            walk.memory + plan.numbers, plan.number_pitch, out, view, walk.rows, (int)walk.states,
            [](const T *in_tile, T *in_global, int) { *in_global = *in_tile; });
    };
    walk.template run<HOLDS_FACTOR>(use_state, [&] {
        if (log_weights)
            store_mixture();
        else if (job.density.item.data)
            store_table();
        if (job.solution.item.data) {
            T scales[ROWS];
            walk.load_scales(scales, item_at<T>(job.batch, job.weight, walk.outer, 0));
            __syncthreads();
            walk.share_scales(scales);
            walk.store_solution(plan.z);
        }
    });
}

template <typename T> ik_status launch(const ik_queue *queue, const mvn_solve &job) {
    tiling plan = plan_tiles<T>(queue, job);
    return launch_over(queue, "solving with shared factors",
                       plan.holds_factor ? solve_in_tiles<T, true> : solve_in_tiles<T, false>,
                       plan.blocks, 1, plan.block, plan.bytes, job, plan);
}

} // namespace

ik_status mvn_solve_in_tiles(const ik_queue *queue, const mvn_solve *job) {
    return job->dtype == IK_FLOAT32 ? launch<float>(queue, *job) : launch<double>(queue, *job);
}
