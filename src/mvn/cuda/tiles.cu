/* Packing factors, and planning the tiles of rows that are solved against them. */
#include "mvn/cuda/tiles.cuh"

namespace {

/* A block takes one panel, or the head and the normaliser. */
template <typename T> __global__ void pack(const __grid_constant__ mvn_pack job, panel_layout row) {
    const int64_t outer = blockIdx.x / (row.panels + 1);
    const int p = (int)(blockIdx.x % (row.panels + 1)) - 1, d = job.d;
    const int first = p < 0 ? 0 : row.first_entry(p), height = p < 0 ? row.head : MVN_RUN;
    const T *factor = item_at<T>(job.batch, job.factor, outer, 0);
    T *packed = item_at<T>(job.batch, job.packed, outer, 0) + (p < 0 ? 0 : row.start(p));
    for (int at = threadIdx.x; at < height * (first + height); at += blockDim.x) {
        int i = first + at % height, j = at / height;
        T entry = i < d && j <= i ? factor[ik_view_offset(job.factor.item, i, j)] : i == j;
        packed[at] = i == j ? 1 / checked_diagonal(entry) : -entry;
    }
    if (p < 0 && threadIdx.x < WARP) {
        T logs =
            sum_logs_by_warp(factor, job.factor.item.row_stride + job.factor.item.column_stride, d);
        if (threadIdx.x < MVN_PACKED_TAIL)
            packed[row.start(row.panels) + threadIdx.x] = normaliser_of(logs, d);
    }
}

panel_layout panel_layout_of(int d) {
    return {mvn_head(d), (d + 3) / MVN_RUN};
}

constexpr int KIB = 1024, FULL_GROUP = 2 * WARP;
constexpr int TABLE_SPAN = 8; /* states whose densities fill a sector of memory */

/* Chooses the states of a block. A mixture and a sum need them all. */
template <typename T> void plan_states(const mvn_solve &job, bool sums, tiling &plan) {
    const int last = (int)ik_max(0, job.batch.axes - 1);
    const int packed_size = mvn_packed_size(MVN_RUN, job.d);
    const bool is_table = job.density.item.data && !job.solution.item.data && !job.loc.row;
    plan.states = job.log_weights ? job.components : is_table || sums ? mvn_states_of(job) : 1;
    plan.outer_step = job.log_weights ? 1 : plan.states;
    plan.packed_step = job.log_weights ? packed_size : job.packed.stride[last];
    plan.holds_factor = packed_size * sizeof(T) <= 40 * KIB;
    const int64_t fitting = ik_max(1, 16 * KIB / (packed_size * sizeof(T)));
    plan.span = job.log_weights || sums ? plan.states : ik_min(fitting, TABLE_SPAN);
    plan.groups = (unsigned)ik_ceil_div(plan.states, plan.span);
    plan.span = ik_ceil_div(plan.states, plan.groups);
    plan.held = (int)ik_ceil_div(plan.span, ik_ceil_div(plan.span, fitting));

    mvn_view means = job.loc;
    if (!means.row)
        means.row = job.log_weights ? job.loc_step : means.stride[last];
    plan.loc = layout_of<T>(means, job.d);
}

/* Places the arrays in shared memory for tiles of this many rows. */
template <typename T> void plan_memory(const mvn_solve &job, bool sums, int rows, tiling &plan) {
    const bool is_one_panel = plan.row.panels + (plan.row.head > 0) == 1;
    const bool spares_values = plan.span > 1 && (sums || !is_one_panel);
    const int tile = rows * plan.pitch;
    plan.rows = rows;
    plan.number_pitch = job.log_weights || sums ? 1 : (int)plan.span | 1;
    plan.means = plan.holds_factor ? plan.held * mvn_packed_size(MVN_RUN, job.d) : 0;
    plan.values = plan.means + (job.loc.row ? tile : plan.held * plan.pitch);
    plan.z = plan.values + (spares_values ? tile : 0);
    plan.sums = plan.z + (sums ? tile : 0);
    plan.numbers = plan.sums + tile;
    size_t entries = plan.numbers + ik_max(rows * plan.number_pitch, MOMENT_SIDE);
    if (job.goal == MVN_MOMENTS)
        entries = ik_max(entries, plan.values + MOMENT_BUFFER);
    plan.bytes = entries * sizeof(T);
}

} // namespace

template <typename T> tiling plan_tiles(const ik_queue *queue, const mvn_solve &job) {
    const bool sums = mvn_sums_states(&job), of_moments = job.goal == MVN_MOMENTS;
    tiling plan = {};
    plan.row = panel_layout_of(job.d);
    plan.pitch = pitch_for<T>((int)ik_round_up(job.d, 4));
    plan.value = layout_of<T>(job.value, job.d);
    plan.solution = layout_of<T>(job.solution, job.d);
    plan.bad_index = queue->bad_index;
    plan_states<T>(job, sums, plan);
    const int64_t columns = mvn_outers(&job.batch) / plan.outer_step * plan.groups;
    plan.columns = (unsigned)columns;

    /* Two blocks should fit a multiprocessor, and more if they wait for a factor from L2. A small
     * batch is spread over more blocks. */
    const int processors = queue->gpu->multiprocessors;
    const int wanted_kib = plan.holds_factor ? 113 : job.d > 256 ? 74 : 37;
    const size_t budget = ik_min(queue->gpu->max_shared_bytes, wanted_kib * KIB);
    const int64_t rows = of_moments ? ik_ceil_div(job.batch.rows, job.slots) : job.batch.rows;
    auto tiles = [&] { return columns * ik_ceil_div(rows, plan.rows); };
    int block_x = group_size(ik_ceil_div(rows, ROWS), of_moments ? TILE_THREADS : FULL_GROUP);
    for (;; block_x /= 2) {
        plan_memory<T>(job, sums, block_x * ROWS, plan);
        bool is_sparse =
            !of_moments && block_x > (plan.row.panels > 1 ? 8 : WARP) && tiles() < processors;
        if (block_x == 1 || (plan.bytes <= budget && !is_sparse))
            break;
    }
    if (plan.bytes > budget)
        plan_memory<T>(job, sums, 1, plan);
    /* The groups along y wait for each other, so only a short tile gets several. */
    int block_y = TILE_THREADS / block_x;
    if (!of_moments)
        block_y = block_x == FULL_GROUP
                      ? 1
                      : (int)ik_min(block_y, ik_max(plan.row.panels, WARP / block_x));
    plan.block = dim3(block_x, block_y);

    /* A block takes several tiles, to repay loading its factors, while each multiprocessor still
     * gets many blocks. */
    constexpr int SEVERAL = 4, MANY = 12;
    const int64_t tiles_each =
        plan.holds_factor ? ik_max(1, ik_min(SEVERAL, tiles() / (MANY * processors))) : 1;
    plan.prefetches = job.value.item.column_stride == 1 && job.value.row == job.d;
    plan.range = of_moments ? rows : tiles_each * plan.rows;
    plan.blocks = columns * ik_ceil_div(job.batch.rows, plan.range);
    return plan;
}

template tiling plan_tiles<float>(const ik_queue *queue, const mvn_solve &job);
template tiling plan_tiles<double>(const ik_queue *queue, const mvn_solve &job);

ik_status mvn_cuda_pack(const ik_queue *queue, const mvn_pack *job) {
    panel_layout row = panel_layout_of(job->d);
    return launch_over(
        queue, "packing factors", job->dtype == IK_FLOAT32 ? pack<float> : pack<double>,
        mvn_outers(&job->batch) * (row.panels + 1), 1, job->d > 64 ? 1024 : 128, 0, *job, row);
}
