#include "gp/fit/search/residuals.h"

#include "gp/fit/likelihood.h"
#include "gp/fit/noise/laplace.h"
#include "gp/fit/sample.h"
#include "primitives/sort.h"
#include "runtime/threads.h"

#include <math.h>
#include <string.h>

enum { MOST_ROWS = 1 << 18, FEWEST_RUNS = 4 };

/* Pairs of inputs are scanned on grids of quantiles, which a byte numbers. */
enum { MOST_PAIRED_INPUTS = 32, MOST_PAIRED_ROWS = 1 << 16, QUANTILES = 256 };

/* In standard errors. A false alarm costs only a climb. */
static const double least_significance = 4;

static ik_status predict_by_product(ik_pool *pool, const ik_gp_problem *trained,
                                    const ik_gp_hyper *hyper, const ik_gp_posterior *out) {
    ik_gp_evaluation fit = {0};
    IK_TRY(IK_NEW(pool, fit.alpha, trained->data.rows));
    IK_TRY(ik_gp_evaluate(trained, hyper, false, &fit));
    ik_gp_job job = ik_gp_job_between(&hyper->kernel, out->points, out->count, trained->data.x,
                                      trained->data.rows);
    job.v = ik_view_row_major(fit.alpha, trained->data.rows, 1);
    job.out = ik_view_row_major(out->mean, out->count, 1);
    return ik_gp_run(trained->device_set, IK_GP_PRODUCT, &job);
}

static ik_status predict_by_state_space(const ik_gp_problem *trained, const ik_gp_hyper *hyper,
                                        const ik_gp_posterior *out) {
    ik_gp_system system;
    ik_status status = ik_gp_problem_system(trained, hyper, &ik_gp_state_space, &system);
    return ik_gp_system_close(&system,
                              status == IK_OK ? ik_gp_system_predict(&system, out) : status);
}

static ik_status find_residuals(ik_pool *pool, const ik_gp_problem *trained,
                                const ik_gp_hyper *hyper, const ik_gp_data *tested,
                                double **residuals) {
    IK_TRY(IK_NEW(pool, *residuals, tested->rows));
    ik_gp_posterior out = {trained->data.y, tested->x, tested->rows, .mean = *residuals};
    IK_TRY(tested->mode || ik_gp_state_space_obstacle(&hyper->kernel)
               ? predict_by_product(pool, trained, hyper, &out)
               : predict_by_state_space(trained, hyper, &out));
    for (int64_t i = 0; i < tested->rows; i++)
        (*residuals)[i] = tested->mode
                              ? ik_gp_link_residual(tested, i, (*residuals)[i])
                              : (tested->y[i] - (*residuals)[i]) /
                                    sqrt(tested->noise_factor ? tested->noise_factor[i] : 1);
    return IK_OK;
}

/* ---- Scales that the fit misses ---- */

typedef struct paired_input {
    int64_t index;
    uint8_t *quantile; /* of each row */
    double edges[QUANTILES + 1];
} paired_input;

typedef struct bin {
    double sum, count;
} bin;

typedef struct scan {
    ik_gp_data data;
    double *residuals, square; /* about their mean, and their mean square */
    int32_t *order;
    double *sums, *widths; /* of each run */
    double significance;
    bool long_only;
    paired_input *paired;
    int paired_count;
    double paired_squares; /* the residuals' own, over the rows that the grids hold */
    bin *grid;
} scan;

/* Doubles the runs of rows, which are in order of this input. With independent residuals, their
 * sums' squares would add up to the residuals' own. */
static void scan_input(scan *s, const ik_gp_hyper *hyper, int64_t index,
                       ik_gp_missed_scale *missed) {
    int64_t n = s->data.rows, column = hyper->parameters[index].column;
    const double *x = s->data.x + column;
    for (int64_t i = 0; i < n; i++)
        s->sums[i] = s->residuals[s->order[i]];
    for (int64_t length = 2, runs = n / 2; runs >= FEWEST_RUNS; length *= 2, runs /= 2) {
        double squares = 0, rows = (double)(runs * length);
        int64_t wide = 0;
        for (int64_t r = 0; r < runs; r++) {
            s->sums[r] = s->sums[2 * r] + s->sums[2 * r + 1];
            squares += s->sums[r] * s->sums[r];
            s->widths[wide] = x[s->order[ik_min((r + 1) * length, n - 1)] * s->data.dims] -
                              x[s->order[r * length] * s->data.dims];
            wide += s->widths[wide] > 0;
        }
        double significance = (squares / s->square - rows) / sqrt(2 * rows * (double)(length - 1));
        if (!(significance > s->significance) || !wide)
            continue;
        double lengthscale = 2 * ik_gp_median(s->widths, wide);
        if (3 * lengthscale > hyper->lengthscale[column])
            return;
        s->significance = significance;
        *missed = (ik_gp_missed_scale){1, {index}, {log(lengthscale)}};
    }
}

/* Keeps what the pairs need of the input that was just scanned. */
static ik_status keep_quantiles(ik_pool *pool, scan *s, int64_t index, int64_t column) {
    paired_input *input = &s->paired[s->paired_count++];
    int64_t n = s->data.rows;
    input->index = index;
    IK_TRY(IK_NEW(pool, input->quantile, n));
    for (int64_t i = 0; i < n; i++)
        input->quantile[s->order[i]] = (uint8_t)(i * QUANTILES / n);
    for (int q = 0; q <= QUANTILES; q++)
        input->edges[q] =
            s->data.x[s->order[ik_min(q * n / QUANTILES, n - 1)] * s->data.dims + column];
    return IK_OK;
}

/* Adds the input to `missed` if its bins on a grid of this side are well below its length scale. */
static void add_if_short(const paired_input *input, int side, const ik_gp_hyper *hyper,
                         ik_gp_missed_scale *missed) {
    double widths[QUANTILES];
    int wide = 0, step = QUANTILES / side;
    for (int q = 0; q < QUANTILES; q += step) {
        widths[wide] = input->edges[q + step] - input->edges[q];
        wide += widths[wide] > 0;
    }
    double lengthscale = wide ? 2 * ik_gp_median(widths, wide) : INFINITY;
    if (3 * lengthscale > hyper->lengthscale[hyper->parameters[input->index].column])
        return;
    missed->indices[missed->count] = input->index;
    missed->lengthscales[missed->count++] = log(lengthscale);
}

/* As scan_input, with squares for runs: a map's detail may show along neither of its axes. */
static void scan_pair(scan *s, const ik_gp_hyper *hyper, const paired_input *a,
                      const paired_input *b, ik_gp_missed_scale *missed) {
    int64_t n = ik_min(s->data.rows, MOST_PAIRED_ROWS);
    int side = QUANTILES, shift = 0;
    for (; side * side > n; side /= 2)
        shift++;
    memset(s->grid, 0, (size_t)(side * side) * sizeof *s->grid);
    for (int64_t i = 0; i < n; i++) {
        bin *home = &s->grid[(a->quantile[i] >> shift) * side + (b->quantile[i] >> shift)];
        *home = (bin){home->sum + s->residuals[i], home->count + 1};
    }
    for (; side >= FEWEST_RUNS; side /= 2) {
        double squares = 0, pairs = 0;
        for (int i = 0; i < side * side; i++) {
            bin fine = s->grid[i], *coarse = &s->grid[i / side / 2 * (side / 2) + i % side / 2];
            squares += fine.sum * fine.sum;
            pairs += fine.count * (fine.count - 1);
            s->grid[i] = (bin){0};
            *coarse = (bin){coarse->sum + fine.sum, coarse->count + fine.count};
        }
        double significance = (squares - s->paired_squares) / (s->square * sqrt(2 * pairs));
        if (!(significance > s->significance) || pairs == 0)
            continue;
        ik_gp_missed_scale found = {0};
        add_if_short(a, side, hyper, &found);
        add_if_short(b, side, hyper, &found);
        if (found.count < 2)
            return;
        s->significance = significance;
        *missed = found;
    }
}

/* Of the factors that could take a scale along a column, the last, which is meant to be finest. */
static int64_t adjustable_length(const ik_gp_space *space, int64_t column) {
    const ik_gp_hyper *hyper = space->hyper;
    uint32_t slow = ik_gp_modulators(hyper->expression);
    for (int64_t i = hyper->count - 1; i >= 0; i--)
        if (hyper->parameters[i].column == column && ik_gp_is_sought_length(space, i) &&
            !hyper->parameters[i].isotropic && !(slow >> hyper->parameters[i].owner & 1))
            return i;
    return -1;
}

static ik_status find_missed_scale(ik_pool *pool, const ik_gp_space *space,
                                   const ik_gp_problem *trained, scan *s,
                                   ik_gp_missed_scale *missed) {
    int64_t n = s->data.rows = ik_min(s->data.rows, MOST_ROWS);
    double mean = 0;
    IK_TRY(find_residuals(pool, trained, space->hyper, &s->data, &s->residuals));
    IK_TRY(IK_NEW(pool, s->order, n));
    IK_TRY(IK_NEW(pool, s->sums, n));
    IK_TRY(IK_NEW(pool, s->widths, n));
    for (int64_t i = 0; i < n; i++)
        mean += s->residuals[i] / (double)n;
    for (int64_t i = 0; i < n; i++) {
        s->residuals[i] -= mean;
        s->square += s->residuals[i] * s->residuals[i] / (double)n;
    }
    bool pairs = s->data.dims <= MOST_PAIRED_INPUTS;
    IK_TRY(IK_NEW(pool, s->paired, pairs ? s->data.dims : 0));
    IK_TRY(IK_NEW(pool, s->grid, pairs ? ik_min(n, MOST_PAIRED_ROWS) : 0));
    for (int64_t column = 0; column < s->data.dims; column++) {
        int64_t index = adjustable_length(space, column);
        if (index < 0 ||
            (s->long_only && log(space->hyper->lengthscale[column]) < space->ranges[index].unit))
            continue;
        IK_TRY(ik_check_cancel(trained->device_set->host->queue.cancel));
        IK_TRY(ik_sort(s->data.x + column, s->data.dims, n, s->order));
        scan_input(s, space->hyper, index, missed);
        if (pairs)
            IK_TRY(keep_quantiles(pool, s, index, column));
    }
    for (int64_t i = 0; i < ik_min(n, MOST_PAIRED_ROWS); i++)
        s->paired_squares += s->residuals[i] * s->residuals[i];
    for (int a = 0; a < s->paired_count; a++)
        for (int b = 0; b < a; b++)
            scan_pair(s, space->hyper, &s->paired[a], &s->paired[b], missed);
    return IK_OK;
}

ik_status ik_gp_find_missed_scale(const ik_gp_space *space, const ik_gp_problem *trained,
                                  const ik_gp_data *all, bool long_only,
                                  ik_gp_missed_scale *missed) {
    ik_pool pool = {0};
    scan s = {*all, .significance = least_significance, .long_only = long_only};
    missed->count = 0;
    return ik_pool_release(&pool, find_missed_scale(&pool, space, trained, &s, missed));
}

/* ---- Forecasts ---- */

static ik_status forecast_error(ik_pool *pool, const ik_gp_problem *problem,
                                const ik_gp_hyper *hyper, int64_t column, double *error) {
    int64_t *order, n = problem->data.rows, later = n / 5;
    ik_gp_problem past, future;
    double *residuals, squares = 0;
    int32_t *sorted;
    IK_TRY(IK_NEW(pool, order, n));
    IK_TRY(IK_NEW(pool, sorted, n));
    IK_TRY(ik_sort(problem->data.x + column, problem->data.dims, n, sorted));
    for (int64_t i = 0; i < n; i++)
        order[i] = sorted[i];
    IK_TRY(ik_gp_pick_rows(pool, problem, order, n - later, &past));
    IK_TRY(ik_gp_pick_rows(pool, problem, order + n - later, later, &future));
    IK_TRY(find_residuals(pool, &past, hyper, &future.data, &residuals));
    for (int64_t i = 0; i < later; i++)
        squares += residuals[i] * residuals[i] / (double)later;
    *error = sqrt(squares);
    return IK_OK;
}

ik_status ik_gp_forecast_error(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                               int64_t column, double *error) {
    ik_pool pool = {0};
    return ik_pool_release(&pool, forecast_error(&pool, problem, hyper, column, error));
}
