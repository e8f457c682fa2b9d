/* Forward substitution for small d: a thread holds one factor in registers and walks its rows.
 *
 * That serves all three regimes. With one matrix, neighbouring threads take neighbouring rows; with
 * K matrices they take the K factors, so that they read one row and write one line of results;
 * with a matrix per row each takes a single row. No shared memory, and no barriers.
 *
 * Floor per item: d (d + 5) / 2 instructions, or its bytes. The order is mvn_solve's; d is padded
 * to the template's D with the identity, which adds only zeros.
 */
#include "mvn/cuda/held_factor.cuh"

namespace {

constexpr int THREADS = 128;
constexpr int AHEAD = 4; /* rows to prefetch, where registers leave too few warps to hide DRAM */

/* Each outer index has `slots` threads. Slot s takes rows s, s + slots, and so on. */
struct walk {
    int64_t outers, slots;
    bool outers_first; /* among neighbouring threads */
    access value, loc, solution;
    factor_access factor;
    int64_t *bad_index;
};

/* Branches once for all the rows, so that their loads issue back to back. */
template <typename T, int D, int ROWS>
__device__ __forceinline__ void load_rows(T (&to)[ROWS][D], const T *from, int64_t step,
                                          int64_t stride, int rows, int d, access mode) {
    auto load = [&](access known) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            load_entries(to[r], from + r * step, stride, r == 0 || r < rows ? d : 0, known);
    };
    if (mode == BY_PACKET)
        load(BY_PACKET);
    else if (mode == BY_PACKET_REVERSED)
        load(BY_PACKET_REVERSED);
    else
        load(BY_ENTRY);
}

/* ROWS rows are in flight at once. */
template <typename T, int D, int ROWS, bool STORES_Z>
__global__ void __launch_bounds__(THREADS)
    solve_in_registers(const __grid_constant__ mvn_solve job, const __grid_constant__ walk plan) {
    int64_t thread = thread_in_grid();
    if (thread >= plan.outers * plan.slots)
        return;
    /* With a matrix per row, dividing would cost more than solving. */
    constexpr bool ONE_ROW = ROWS == 1 && !STORES_Z;
    int64_t inner = ONE_ROW ? 1 : plan.outers_first ? plan.outers : plan.slots;
    int64_t slow = thread / inner, fast = thread - slow * inner;
    const bool outers_first = !ONE_ROW && plan.outers_first;
    const int64_t outer = outers_first ? fast : slow, slot = outers_first ? slow : fast;
    const mvn_batch &batch = job.batch;

    const T *value = item_at<T>(batch, job.value, outer, slot);
    const T *loc = item_at<T>(batch, job.loc, outer, slot);
    if (ONE_ROW) {
        prefetch(value);
        prefetch(loc);
    }
    held_factor<T, D> factor;
    factor.load(job, plan.factor, outer);
    T *density = item_at<T>(batch, job.density, outer, slot);
    const int64_t value_step = plan.slots * job.value.row, loc_step = plan.slots * job.loc.row;
    const int64_t density_step = plan.slots * job.density.row;
    const int count = ONE_ROW ? 1 : (int)ik_ceil_div(batch.rows - slot, plan.slots);
    T mean[ROWS][D];
    load_entries(mean[0], loc, job.loc.item.column_stride,
                 job.loc.item.data && !loc_step ? job.d : 0, plan.loc);
#pragma unroll
    for (int at = D; at < ROWS * D; at++)
        mean[at / D][at % D] = mean[0][at % D];

    bool all_finite = true;
#pragma unroll 1
    for (int done = 0; done < count; done += ROWS) {
        T z[ROWS][D];
        load_rows(z, value, value_step, job.value.item.column_stride, count - done, job.d,
                  plan.value);
        if (loc_step)
            load_rows(mean, loc, loc_step, job.loc.item.column_stride, count - done, job.d,
                      plan.loc);
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            if (D >= 8 && done + r + AHEAD < count)
                prefetch(value + (r + AHEAD) * value_step);
        value += ROWS * value_step;
        loc += ROWS * loc_step;
#pragma unroll
        for (int r = 0; r < ROWS; r++, density += density_step) {
#pragma unroll
            for (int j = 0; j < D; j++)
                z[r][j] -= mean[r][j];
            T result = factor.solve(z[r]);
            if (done + r < count && job.density.item.data) {
                all_finite &= isfinite(result);
                *density = result;
            }
            if (STORES_Z && done + r < count) {
                int64_t row = slot + (done + r) * plan.slots;
                store_entries(item_at<T>(batch, job.solution, outer, row),
                              job.solution.item.column_stride, job.d, plan.solution, z[r],
                              scale_of<T>(job, outer, row));
            }
        }
    }
    if (!all_finite)
        resolve_rows<T>(job, outer, slot, batch.rows, plan.slots, plan.bad_index);
}

template <typename T, int D, int ROWS>
ik_status launch(const ik_queue *queue, const mvn_solve &job) {
    const mvn_view &written = job.solution.item.data ? job.solution : job.density;
    const int last = (int)ik_max(0, job.batch.axes - 1);
    walk plan = {};
    plan.outers = mvn_outers(&job.batch);
    plan.outers_first = llabs(written.stride[last]) < llabs(written.row);
    plan.value = access_of<T>(job.value, job.d);
    plan.loc = access_of<T>(job.loc, job.d);
    plan.solution = access_of<T>(job.solution, job.d);
    plan.factor = factor_access_of<T>(job.factor, job.d);
    plan.bad_index = queue->bad_index;

    /* Enough rows for each thread to repay loading its factor, in whole waves of the card. */
    int64_t rows = job.batch.rows;
    int64_t filling = (int64_t)queue->gpu->multiprocessors * (D > 12 ? 256 : D > 8 ? 384 : 1024);
    int64_t waves = ik_ceil_div(rows * plan.outers, 2 * D * D * filling);
    int64_t rows_each = ik_ceil_div(rows * plan.outers, waves * filling);
    plan.slots = ik_ceil_div(rows, rows_each);
    if (!plan.outers_first && plan.slots > WARP)
        plan.slots = ik_min(rows, ik_round_up(plan.slots, WARP));
    auto kernel = job.solution.item.data ? solve_in_registers<T, D, (ROWS + 1) / 2, true>
                  : rows == 1            ? solve_in_registers<T, D, 1, false>
                                         : solve_in_registers<T, D, ROWS, false>;
    return launch_over(queue, "solving with small factors", kernel, plan.outers * plan.slots,
                       THREADS, THREADS, 0, job, plan);
}

} // namespace

ik_status mvn_solve_in_registers(const ik_queue *queue, const mvn_solve *job) {
    int d = job->d;
    if (job->dtype == IK_FLOAT64)
        return d <= 4 ? launch<double, 4, 2>(queue, *job) : launch<double, 8, 2>(queue, *job);
    if (d <= 8)
        return d <= 4 ? launch<float, 4, 4>(queue, *job) : launch<float, 8, 2>(queue, *job);
    return d <= 12 ? launch<float, 12, 2>(queue, *job) : launch<float, 16, 2>(queue, *job);
}
