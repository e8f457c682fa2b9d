/* Densities of many rows against a few small factors, each with one mean: an HMM's states.
 *
 * A thread holds one factor in registers, and neighbouring threads hold neighbouring states, so
 * that they read one row and write one line of results. That leaves room for too few warps to hide
 * a load from global memory, so the rows come through shared memory, several tiles ahead.
 *
 * Floor per item: d (d + 5) / 2 instructions, or its bytes. The order is mvn_solve's.
 */
#include "mvn/cuda/held_factor.cuh"
#include "mvn/cuda/staging.cuh"

namespace {

constexpr int THREADS = 128, STAGES = 3, TILE_BYTES = 20 * 1024;

/* A group of blocks takes a range of rows, and divides it among `slots` threads for each state. */
struct state_plan {
    int64_t range;
    int64_t density_bytes; /* between a thread's rows */
    unsigned states;
    unsigned group, columns; /* a group's blocks; and those times the other outer indices */
    int slots, tile_rows;
    global_layout value;
    factor_access factor;
    int64_t *bad_index;
};

/* The blocks whose registers fit a multiprocessor. */
template <typename T, int D> constexpr int RESIDENT = D * sizeof(T) > 48 ? 2 : 3;

template <typename T, int D, int ROWS>
__global__ void __launch_bounds__(THREADS, RESIDENT<T, D>)
    solve_states(const __grid_constant__ mvn_solve job, const __grid_constant__ state_plan plan) {
    constexpr int PITCH = pitch_for<T>(D);
    extern __shared__ packet<char> shared[];
    const mvn_batch &batch = job.batch;
    const unsigned column = blockIdx.x % plan.columns;
    const unsigned rank = column % plan.group * THREADS + threadIdx.x;
    const int slot = rank / plan.states;
    const int64_t outer = (int64_t)(column / plan.group) * plan.states + rank % plan.states;
    const int64_t first = blockIdx.x / plan.columns * plan.range;
    const int64_t end = ik_min(first + plan.range, batch.rows);
    const thread_group all = {(int)threadIdx.x, THREADS};
    all.clear((T *)shared, PITCH, STAGES * plan.tile_rows, job.d, D);

    const T *value = item_at<T>(batch, job.value, outer, 0);
    auto tile_at = [&](int stage) { return (T *)shared + stage * plan.tile_rows * PITCH; };
    auto fetch = [&](int stage, int64_t row) {
        if (row < end)
            all.fetch(tile_at(stage), PITCH, value + row * job.value.row, plan.value,
                      (int)ik_min(plan.tile_rows, end - row), job.d);
        __pipeline_commit();
    };
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++)
        fetch(stage, first + stage * plan.tile_rows);

    held_factor<T, D> factor;
    factor.load(job, plan.factor, outer);
    T mean[D], poison = 0; /* NaN once a density is not finite */
    load_entries(mean, item_at<T>(batch, job.loc, outer, 0), job.loc.item.column_stride, job.d,
                 BY_ENTRY);
    T *density = item_at<T>(batch, job.density, outer, first + slot);
    int stage = 0;
#pragma unroll 1
    for (int64_t row = first; row < end; row += plan.tile_rows, stage = (stage + 1) % STAGES) {
        __pipeline_wait_prior(STAGES - 2);
        __syncthreads();
        fetch((stage + STAGES - 1) % STAGES, row + (STAGES - 1) * plan.tile_rows);
        const int rows = slot < plan.slots ? (int)ik_min(plan.tile_rows, end - row) : 0;
#pragma unroll 1
        for (int own = slot; own < rows; own += ROWS * plan.slots) {
#pragma unroll
            for (int r = 0; r < ROWS; r++, density = past(density, plan.density_bytes)) {
                T z[D];
                load_entries(z, tile_at(stage) + (own + r * plan.slots) * PITCH, 1, D, BY_PACKET);
#pragma unroll
                for (int j = 0; j < D; j++)
                    z[j] -= mean[j];
                const T result = factor.solve(z);
                poison = fma(result, (T)0, poison);
                if (r == 0 || own + r * plan.slots < rows)
                    *density = result;
            }
        }
    }
    if (isnan(poison))
        resolve_rows<T>(job, outer, first + slot, end, plan.slots, plan.bad_index);
}

/* The fewest blocks that the states nearly fill. */
unsigned group_for(int64_t states) {
    int64_t group = ik_ceil_div(states, THREADS);
    while (group * THREADS % states > group * THREADS / 16)
        group++;
    return (unsigned)group;
}

template <typename T, int D, int ROWS>
ik_status launch(const ik_queue *queue, const mvn_solve &job) {
    constexpr int ROW_BYTES = pitch_for<T>(D) * sizeof(T);
    static_assert(THREADS / 2 * ROWS * ROW_BYTES <= TILE_BYTES,
                  "a tile holds a step of two states");
    state_plan plan = {};
    plan.states = (unsigned)mvn_states_of(job);
    plan.group = group_for(plan.states);
    plan.slots = (int)(plan.group * THREADS / plan.states);
    const int64_t columns = mvn_outers(&job.batch) / plan.states * plan.group;
    plan.columns = (unsigned)columns;
    /* One wave of blocks, or several if that would leave many multiprocessors short of work. */
    const int64_t wave = queue->gpu->multiprocessors * RESIDENT<T, D>;
    const bool is_one_wave = 8 * columns <= wave;
    const int64_t ranges = is_one_wave ? wave / columns : ik_ceil_div(8 * wave, columns);
    const int step = plan.slots * ROWS;
    plan.range = ik_round_up(ik_ceil_div(job.batch.rows, ranges), is_one_wave ? step : 32 * step);
    plan.tile_rows = (int)ik_min(plan.range, TILE_BYTES / ROW_BYTES / step * step);
    plan.density_bytes = plan.slots * job.density.row * (int64_t)sizeof(T);
    plan.value = layout_of<T>(job.value, job.d);
    plan.factor = factor_access_of<T>(job.factor, job.d);
    plan.bad_index = queue->bad_index;
    return launch_over(queue, "solving against states", solve_states<T, D, ROWS>,
                       columns * ik_ceil_div(job.batch.rows, plan.range), 1, THREADS,
                       STAGES * plan.tile_rows * ROW_BYTES, job, plan);
}

} // namespace

ik_status mvn_solve_states(const ik_queue *queue, const mvn_solve *job) {
    int d = job->d;
    if (job->dtype == IK_FLOAT64)
        return d <= 4 ? launch<double, 4, 2>(queue, *job) : launch<double, 8, 2>(queue, *job);
    if (d <= 8)
        return d <= 4 ? launch<float, 4, 4>(queue, *job) : launch<float, 8, 4>(queue, *job);
    return d <= 12 ? launch<float, 12, 4>(queue, *job) : launch<float, 16, 4>(queue, *job);
}
