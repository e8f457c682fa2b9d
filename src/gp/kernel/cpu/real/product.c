/* The fused kernel product K(x1, x2) v on the CPU.
 *
 * Floor per vector of pairs: d + columns FMAs, and about 10 more for the root and the power.
 * Summation order: each output takes one FMA per point, ascending, over runs of TILE_POINTS
 * points, and adds the runs in ascending order in float64. Lanes and threads split rows only.
 */
#include "gp/kernel/cpu/tile.h"

/* Wider right-hand sides evaluate the kernel once per PASS_COLUMNS. */
enum { PASS_COLUMNS = 128, COLUMN_STEP = IK_VECTOR_REGISTERS / 4 };

/* Of 16 registers, half are only just enough sums to cover the FMA latency, so the steps that need
 * no room for roots and powers take more. */
enum { WIDE_STEP = IK_VECTOR_REGISTERS == 16 ? 6 : COLUMN_STEP };

typedef struct product_plan {
    const ik_queue *queue;
    const ik_gp_job *job;
    bool narrow;
    real *scales;
    double *centre;
    lane_rows *rows; /* x1, a tile of rows after another */
    real *points, *v;
} product_plan;

static real finite_or_nan(const product_plan *plan, real value, int64_t index) {
    if (isfinite(value))
        return value;
    ik_report_bad_index(plan->queue, index);
    return NAN;
}

static real pack_coordinate(const product_plan *plan, real value, int64_t k, int64_t index) {
    value = finite_or_nan(plan, value, index);
    if (!plan->narrow)
        return value;
    double scaled = (value - plan->centre[k]) * plan->scales[k];
    return (real)(fabs(scaled) > IK_GP_FAR_AWAY ? IK_GP_FAR_AWAY : scaled);
}

static bool find_centre(product_plan *plan) {
    const ik_gp_job *job = plan->job;
    bool narrow = IK_REAL_BITS == 32;
    for (int64_t k = 0; narrow && k < job->x2.columns; k++) {
        real low = INFINITY, high = -INFINITY;
        for (int64_t j = 0; !job->assume_narrow && j < job->x2.rows; j++) {
            real value = *element(job->x2, j, k);
            low = value < low ? value : low;
            high = value > high ? value : high;
        }
        plan->centre[k] = low <= high ? ((double)low + high) / 2 : 0;
        narrow = ((double)high - low) / 2 * plan->scales[k] <= IK_GP_NARROW_RADIUS;
    }
    return narrow;
}

static void pack_points(void *context, int64_t task, int thread) {
    (void)thread;
    const product_plan *plan = context;
    const ik_gp_job *job = plan->job;
    int64_t m = job->x1.rows, n = job->x2.rows, dims = job->x2.columns, columns = job->v.columns;
    for (int64_t j = task * TILE_POINTS; j < ik_min((task + 1) * TILE_POINTS, n); j++) {
        for (int64_t k = 0; k < dims; k++)
            plan->points[j * dims + k] = pack_coordinate(plan, *element(job->x2, j, k), k, m + j);
        for (int64_t c = 0; c < columns; c++)
            plan->v[j * columns + c] = finite_or_nan(plan, *element(job->v, j, c), m + n + j);
    }
}

/* Roots and powers run this many points ahead of the sums, in one loop: each keeps other units
 * busy, and none waits for the one before. */
enum { LEAD = 4 };

/* A tile, and the right-hand sides of its points from some column on. */
typedef struct tile_sides {
    lane_rows *tile;
    int count;
    const real *v;
    int64_t v_stride;
    double (*totals)[TILE_ROWS];
} tile_sides;

IK_INLINE void take_roots(ik_gp_kind kind, lane_rows *point) {
    IK_UNROLL
    for (int r = 0; kind != IK_GP_RBF && r < ROW_VECTORS; r++)
        point->part[r] = vsqrt(point->part[r]);
}

IK_INLINE void take_values(ik_gp_kind kind, lane_rows *point) {
    IK_UNROLL
    for (int r = 0; r < ROW_VECTORS; r++)
        point->part[r] = kernel_of_exponent(kind, false, point->part[r]);
}

/* With `maps`, the tile holds squared distances, and is left holding kernel values. */
IK_INLINE void add_columns(int width, bool maps, ik_gp_kind kind, tile_sides work) {
    lane_rows sums[WIDE_STEP] = {0}, *tile = work.tile;
    int count = work.count;
    for (int j = 0; maps && j < 2 * LEAD && j < count; j++)
        take_roots(kind, &tile[j]);
    for (int j = 0; maps && j < LEAD && j < count; j++)
        take_values(kind, &tile[j]);
    for (int j = 0; j < count; j++) {
        if (maps && j + 2 * LEAD < count)
            take_roots(kind, &tile[j + 2 * LEAD]);
        if (maps && j + LEAD < count)
            take_values(kind, &tile[j + LEAD]);
        IK_UNROLL
        for (int c = 0; c < width; c++) {
            IK_UNROLL
            for (int r = 0; r < ROW_VECTORS; r++)
                sums[c].part[r] =
                    vfma(tile[j].part[r], vsplat(work.v[j * work.v_stride + c]), sums[c].part[r]);
        }
    }
    typedef double vdouble __attribute__((vector_size(LANES * sizeof(double)), aligned(8)));
    IK_UNROLL
    for (int c = 0; c < width; c++) {
        IK_UNROLL
        for (int r = 0; r < ROW_VECTORS; r++)
            *(vdouble *)&work.totals[c][r * LANES] +=
                __builtin_convertvector(sums[c].part[r], vdouble);
    }
}

/* Returns how many of the columns it took. */
IK_INLINE int add_some(int columns, bool maps, ik_gp_kind kind, tile_sides work) {
    int width = columns >= COLUMN_STEP ? COLUMN_STEP : (int)ik_min(columns, 3);
    if (!maps && columns >= WIDE_STEP)
        add_columns(width = WIDE_STEP, maps, kind, work);
    else if (width == COLUMN_STEP)
        add_columns(COLUMN_STEP, maps, kind, work);
    else if (width == 3)
        add_columns(3, maps, kind, work);
    else if (width == 2)
        add_columns(2, maps, kind, work);
    else
        add_columns(1, maps, kind, work);
    return width;
}

static __attribute__((noinline)) void add_tile(ik_gp_kind kind, int columns, tile_sides work) {
    int taken = kind == IK_GP_RBF        ? add_some(columns, true, IK_GP_RBF, work)
                : kind == IK_GP_MATERN12 ? add_some(columns, true, IK_GP_MATERN12, work)
                : kind == IK_GP_MATERN32 ? add_some(columns, true, IK_GP_MATERN32, work)
                                         : add_some(columns, true, IK_GP_MATERN52, work);
    while ((columns -= taken) > 0) {
        work.v += taken;
        work.totals += taken;
        taken = add_some(columns, false, kind, work);
    }
}

static void multiply_pass(const product_plan *plan, const lane_rows *rows, int64_t first_column,
                          int columns, double (*totals)[TILE_ROWS]) {
    const ik_gp_job *job = plan->job;
    int64_t dims = job->x2.columns, v_stride = job->v.columns;
    const real *scales = plan->scales;
    lane_rows tile[TILE_POINTS];
    memset(totals, 0, (size_t)columns * sizeof *totals);
    for (int64_t j = 0; j < job->x2.rows; j += TILE_POINTS) {
        int count = (int)ik_min(TILE_POINTS, job->x2.rows - j);
        if (plan->narrow || !scales)
            tile_distances(rows, plan->points + j * dims, count, dims, NULL, tile);
        else
            tile_distances(rows, plan->points + j * dims, count, dims, scales, tile);
        add_tile(
            job->kind, columns,
            (tile_sides){tile, count, plan->v + j * v_stride + first_column, v_stride, totals});
    }
}

static void multiply_rows(void *context, int64_t task, int thread) {
    (void)thread;
    const product_plan *plan = context;
    const ik_gp_job *job = plan->job;
    int64_t first = task * TILE_ROWS, dims = job->x1.columns;
    int live = (int)ik_min(TILE_ROWS, job->x1.rows - first);
    lane_rows *rows = plan->rows + task * dims;
    load_lanes(job->x1, first, rows);
    for (int64_t k = 0; k < dims; k++)
        for (int lane = 0; lane < live; lane++)
            lanes_of(&rows[k])[lane] =
                pack_coordinate(plan, lanes_of(&rows[k])[lane], k, first + lane);

    double totals[PASS_COLUMNS][TILE_ROWS];
    for (int64_t column = 0; column < job->v.columns; column += PASS_COLUMNS) {
        int columns = (int)ik_min(PASS_COLUMNS, job->v.columns - column);
        multiply_pass(plan, rows, column, columns, totals);
        for (int lane = 0; lane < live; lane++)
            for (int c = 0; c < columns; c++)
                *element(job->out, first + lane, column + c) =
                    (real)(job->outputscale * totals[c][lane]);
    }
}

ik_status IK_REAL_NAME(ik_gp_product)(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    int64_t dims = job->x1.columns, tiles = ik_ceil_div(job->x1.rows, TILE_ROWS);
    ik_arena arena = ik_arena_at(queue->workspace);
    product_plan plan = {.queue = queue, .job = job};
    plan.scales = IK_TAKE(&arena, real, dims);
    plan.centre = IK_TAKE(&arena, double, dims);
    /* Room for the widest tiles, so that the size does not depend on the instruction set. */
    plan.rows = ik_arena_take(&arena, ik_round_up(job->x1.rows, 32) * dims, sizeof(real));
    plan.points = IK_TAKE(&arena, real, job->x2.rows * dims);
    plan.v = IK_TAKE(&arena, real, job->x2.rows * job->v.columns);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    compute_scales(job, plan.scales);
    plan.narrow = find_centre(&plan);
    IK_TRY(ik_parallel_for(queue->threads, queue->cancel, ik_ceil_div(job->x2.rows, TILE_POINTS),
                           pack_points, &plan));
    return ik_parallel_for(queue->threads, queue->cancel, tiles, multiply_rows, &plan);
}
