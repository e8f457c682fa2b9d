/* The regressions of gp/kernel/regression.h, with one point in each lane.
 *
 * Floor per vector of points, for m neighbours, d inputs and rank r: m^2 / 2 kernel values of 2 d +
 * 25 operations, and m^3 / 6 + m^2 r / 2 FMAs; the derivatives add 6 d operations a kernel value.
 * Sums over points run through fixed segments, which are added in order.
 */
#define IK_REAL_BITS 64
#include "primitives/transpose.h"

#include "gp/kernel/cpu/lane_kernel.h"

enum { MOST_SEGMENTS = 512, FEWEST_POINTS = 32, MOST_PARTIAL_SUMS = 1 << 22, BASIS_CHUNK = 16 };

/* A thread's points. Each is the last member of its own set, after its neighbours and vacancies. */
typedef struct group {
    lane_factor factor;
    const ik_gp_regression *job;
    int64_t first, parameters;
    int live;
    lane_kernel kernel;
    int64_t (*members)[LANES];
    vreal *noise, *basis;
    vreal *residual; /* (-b, 1) */
    vreal *changes;  /* a row for the sides, then dC residual for each parameter */
} group;

typedef struct pass {
    const ik_gp_regression *job;
    const volatile int *cancel;
    int64_t segment_points, sum_count;
    double *sums; /* per segment: F, the gradient and the information's lower triangle */
    char *memory;
    size_t thread_bytes;
} pass;

static group lay_out(const ik_gp_regression *job, ik_arena *arena) {
    group g = {.job = job, .parameters = ik_gp_regression_parameters(job)};
    int64_t size = ik_round_up(job->width + 1, BLOCK);
    g.kernel = lay_out_kernel(job->kernel, size, job->sums, arena);
    g.factor.matrix = IK_TAKE(arena, vreal, matrix_room(size));
    g.factor.inverse = IK_TAKE(arena, vreal, size);
    g.members = ik_arena_take(arena, size, sizeof *g.members);
    g.noise = IK_TAKE(arena, vreal, size);
    g.basis = IK_TAKE(arena, vreal, job->rank ? size * (BASIS_CHUNK + 1) : 0);
    g.residual = IK_TAKE(arena, vreal, size);
    g.changes = IK_TAKE(arena, vreal, ik_round_up(g.parameters + 1, BLOCK) * (size + 1));
    return g;
}

/* ---- Gathering ---- */

static int64_t point_of(const group *g, int place) {
    return g->first + ik_min(place, g->live - 1);
}

/* A vacancy stands on any row, and is then left out of the factor. */
static void list_members(group *g) {
    const ik_gp_regression *job = g->job;
    int counts[LANES], most = 0;
    for (int place = 0; place < LANES; place++) {
        const int32_t *list = job->neighbours + point_of(g, place) * job->width;
        for (counts[place] = job->width; counts[place] && list[counts[place] - 1] < 0;)
            counts[place]--;
        most = (int)ik_max(most, counts[place]);
    }
    int own = (g->kernel.size = g->factor.size = (int)ik_round_up(most + 1, BLOCK)) - 1;
    for (int place = 0; place < LANES; place++) {
        const int32_t *list = job->neighbours + point_of(g, place) * job->width;
        for (int i = 0; i < own; i++) {
            g->members[i][place] = i < counts[place] ? list[i] : counts[place] ? list[0] : 0;
            g->factor.inverse[i][place] = i < counts[place] ? IK_GP_LEAST_PIVOT : INFINITY;
        }
        g->members[own][place] = point_of(g, place);
    }
    g->factor.inverse[own] = vsplat(0);
}

static const ik_gp_points *source_of(const group *g, int member) {
    return member < g->factor.size - 1 ? &g->job->rows : &g->job->points;
}

IK_INLINE vreal gather(const double *values, const int64_t *rows, int64_t stride) {
    vreal found;
    IK_UNROLL
    for (int place = 0; place < LANES; place++)
        found[place] = values[rows[place] * stride];
    return found;
}

/* The first `count` columns of some rows. */
IK_INLINE void gather_rows(const double *values, const int64_t *rows, int64_t stride, int64_t count,
                           vreal *out) {
    const double *from[LANES];
    for (int place = 0; place < LANES; place++)
        from[place] = values + rows[place] * stride;
    vgather_columns(out, from, count);
}

static void gather_points(const group *g) {
    int64_t dims = g->kernel.dims;
    for (int i = 0; i < g->factor.size; i++) {
        const ik_gp_points *source = source_of(g, i);
        gather_rows(source->x, g->members[i], dims, dims, g->kernel.points + i * dims);
        g->noise[i] = source->diagonal ? gather(source->diagonal, g->members[i], 1) : vsplat(0);
    }
}

/* ---- The regression ---- */

static void subtract_basis(const group *g, int64_t first_column, int length) {
    int size = g->factor.size;
    for (int i = 0; i < size; i++)
        gather_rows(source_of(g, i)->basis + first_column, g->members[i], g->job->rank, length,
                    g->basis + i * (BASIS_CHUNK + 1));
    for (int first = 0; first < size; first += BLOCK) {
        block_rows rows = packed_rows(g->factor.matrix, first);
        block_rows own = spaced_rows(g->basis, first, BASIS_CHUNK + 1);
        for (int column = 0; column < first; column += BLOCK) {
            block sums = load_block(rows, column, false);
            subtract_products(&sums, own, spaced_rows(g->basis, column, BASIS_CHUNK + 1), length,
                              false);
            store_block(rows, column, false, &sums);
        }
        block sums = load_block(rows, first, true);
        subtract_products(&sums, own, own, length, true);
        store_block(rows, first, true, &sums);
    }
}

static void regress(group *g) {
    int own = g->factor.size - 1;
    gather_points(g);
    fill_kernel(&g->kernel, g->factor.matrix);
    for (int i = 0; i <= own; i++) {
        vreal variance = g->factor.matrix[triangle(i) + i] += g->noise[i];
        g->factor.inverse[i] *= variance;
    }
    for (int64_t k = 0; k < g->job->rank; k += BASIS_CHUNK)
        subtract_basis(g, k, (int)ik_min(BASIS_CHUNK, g->job->rank - k));
    factor_lanes(&g->factor);
    for (int i = 0; i < own; i++)
        g->residual[i] = -g->factor.matrix[triangle(own) + i];
    substitute_back(&g->factor, own, g->residual);
    g->residual[own] = vsplat(1);
}

/* ---- Derivatives ---- */

static vreal *changes_of(const group *g, int64_t row) {
    return g->changes + row * (g->factor.size + 1);
}

static void find_changes(const group *g) {
    int size = g->factor.size;
    for (int i = 0; i < size; i++)
        changes_of(g, g->parameters)[i] = g->residual[i];
    find_kernel_changes(&g->kernel, g->residual, (change_rows){changes_of(g, 1), size + 1});
    if (!g->kernel.tuned)
        return;
    vreal *by_outputscale = changes_of(g, g->parameters - 1); /* C times the residual is (0, d) */
    for (int i = 0; i < size; i++)
        by_outputscale[i] = -g->noise[i] * g->residual[i];
    by_outputscale[size - 1] += g->factor.last_pivot;
}

static double sum_live(const group *g, vreal values) {
    double sum = 0;
    for (int place = 0; place < g->live; place++)
        sum += values[place];
    return sum;
}

/* Puts -dF/db in the first row of the changes, and returns dF/dd. With values, adds F to *sum. */
static vreal find_sides(const group *g, double *sum) {
    const ik_gp_regression *job = g->job;
    int own = g->factor.size - 1;
    vreal *sides = g->changes;
    if (!job->points.values) {
        for (int i = 0; i < ik_min(own, job->width); i++)
            sides[i] = gather(job->sides + i, g->members[own], job->width);
        return job->by_variance ? gather(job->by_variance, g->members[own], 1) : vsplat(0);
    }
    vreal error = gather(job->points.values, g->members[own], 1),
          precision = 1 / g->factor.last_pivot;
    for (int i = 0; i < own; i++) {
        sides[i] = gather(job->rows.values, g->members[i], 1);
        error = vfma(g->residual[i], sides[i], error);
    }
    vreal term = vlog_of_normal(g->factor.last_pivot) + error * error * precision;
    *sum += sum_live(g, vselect(g->factor.last_pivot > job->least_variance, term, vsplat(NAN)));
    error *= precision;
    for (int i = 0; i < own; i++)
        sides[i] *= 2 * error;
    return precision - error * error;
}

/* After forward substitution, a change's last entry is that of d over sqrt(d), and the others are
 * L^T times that of b. */
static void add_derivatives_to(const group *g, vreal by_variance, double *sums) {
    int own = g->factor.size - 1;
    int64_t p = g->parameters;
    vreal precision = 1 / g->factor.last_pivot, by_last = by_variance * vsqrt(g->factor.last_pivot);
    for (int64_t first = 0; first <= p; first += BLOCK)
        for (int64_t column = 0; column <= (g->job->information ? first : 0); column += BLOCK) {
            block_rows a = spaced_rows(g->changes, first, own + 2);
            block_rows b = spaced_rows(g->changes, column, own + 2);
            block products = {0};
            subtract_products(&products, a, b, own, false);
            for (int64_t k = ik_max(first, 1); k < ik_min(first + BLOCK, p + 1); k++) {
                const vreal *row = products.at[k - first], last = changes_of(g, k)[own];
                if (column == 0)
                    sums[k - 1] += sum_live(g, row[0] + by_last * last);
                for (int64_t l = ik_max(column, 1);
                     g->job->information && l < ik_min(column + BLOCK, k + 1); l++)
                    sums[p + triangle(k - 1) + l - 1] += sum_live(
                        g, (last * changes_of(g, l)[own] / 2 - row[l - column]) * precision);
            }
        }
}

/* ---- The pass ---- */

static void store_lists(const group *g, const vreal *from, double sign, double *to) {
    int width = g->job->width, count = (int)ik_min(width, g->factor.size - 1);
    for (int place = 0; place < g->live; place++) {
        double *list = to + (g->first + place) * width;
        for (int i = 0; i < width; i++)
            list[i] = i < count ? sign * from[i][place] : 0;
    }
}

static void run_group(group *g, double *sums) {
    const ik_gp_regression *job = g->job;
    list_members(g);
    regress(g);
    if (job->weights)
        store_lists(g, g->residual, -1, job->weights);
    for (int place = 0; job->variances && place < g->live; place++)
        job->variances[g->first + place] = g->factor.last_pivot[place];
    if (!job->sums && !job->sides)
        return;
    int size = g->factor.size;
    int64_t rows = ik_round_up(g->parameters + 1, BLOCK);
    memset(g->changes, 0, (size_t)(rows * (size + 1)) * sizeof *g->changes);
    vreal by_variance = find_sides(g, sums);
    if (job->sums)
        find_changes(g);
    for (int64_t first = 0; first < rows; first += BLOCK)
        substitute_forward(&g->factor, spaced_rows(g->changes, first, size + 1), size);
    if (job->sums)
        add_derivatives_to(g, by_variance, sums + 1);
    if (job->sides) {
        substitute_back(&g->factor, size - 1, g->changes);
        store_lists(g, g->changes, 1, job->sides);
    }
}

static void run_segment(void *context, int64_t segment, int thread) {
    const pass *work = context;
    ik_arena arena = ik_arena_at(work->memory + (size_t)thread * work->thread_bytes);
    group g = lay_out(work->job, &arena);
    int64_t end = ik_min((segment + 1) * work->segment_points, work->job->count);
    double *sums = work->sums + segment * work->sum_count;
    for (int64_t k = 0; k < work->sum_count; k++)
        sums[k] = 0;
    for (g.first = segment * work->segment_points;
         g.first < end && ik_check_cancel(work->cancel) == IK_OK; g.first += LANES) {
        g.live = (int)ik_min(LANES, end - g.first);
        run_group(&g, sums);
    }
}

ik_status IK_ISA_NAME(ik_gp_regress)(const ik_queue *queue, const ik_gp_regression *job,
                                     size_t *used) {
    ik_arena one_thread = ik_arena_at(NULL), arena = ik_arena_at(queue->workspace);
    lay_out(job, &one_thread);
    pass work = {job, queue->cancel, .sum_count = ik_max(ik_gp_regression_sums(job), 1),
                 .thread_bytes = one_thread.peak};
    int64_t most = ik_min(MOST_SEGMENTS, 1 + MOST_PARTIAL_SUMS / work.sum_count);
    work.segment_points = ik_round_up(ik_ceil_div(job->count, most), FEWEST_POINTS);
    int64_t segments = ik_ceil_div(job->count, work.segment_points);
    work.sums = IK_TAKE(&arena, double, segments *work.sum_count);
    work.memory = ik_arena_take(&arena, queue->threads, work.thread_bytes);
    if (ik_gp_answer_query(&arena, used))
        return IK_OK;
    IK_TRY(ik_parallel_for(queue->threads, queue->cancel, segments, run_segment, &work));
    for (int64_t i = 0; job->sums && i < segments * work.sum_count; i++)
        job->sums[i % work.sum_count] += work.sums[i];
    return IK_OK;
}
