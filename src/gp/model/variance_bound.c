#include "gp/model/variance_bound.h"

#include "gp/solver/pivots.h"

#include <math.h>

enum {
    NEIGHBOURS = 500,
    NEIGHBOURS_BESIDE_SUMMARIES = 383, /* with the point, a whole number of warps */
    MOST_SUMMARIES = 512,
    FEWEST_SUMMARIES = 8,
    MOST_WEIGHTS = 1 << 28, /* 2 GiB, and as much for the covariances */
    PROBES = 32,
    TILE_POINTS = 1024,
    TILE_ROWS = 1024,
    POINTS_AT_ONCE = 1 << 14
};

/* If the farther half of the neighbours lowers a deviation by less, the other rows add little. */
static const double least_gain = 0.01;

static ik_gp_job nearest_job(const ik_gp_system *system, const double *points, int64_t m,
                             int neighbours, double *out) {
    ik_gp_job job = ik_gp_job_between(&system->kernel, points, m, system->x, system->rows);
    job.out = ik_view_row_major(out, m, 1);
    job.noise = system->diagonal;
    job.neighbour_count = (int)ik_min(neighbours, system->rows);
    return job;
}

/* Tries some rows as points, on the host, so that every device makes the same choice. */
static ik_status far_rows_help(const ik_gp_system *system, bool *help) {
    ik_gp_system others = *system;
    double variances[2][PROBES], gain = 0;
    others.rows -= PROBES;
    const double *probes = system->x + others.rows * system->kernel.dims;
    for (int half = 0; half < 2; half++)
        IK_TRY(
            ik_gp_start(system->device_set->host, IK_GP_CONDITION,
                        nearest_job(&others, probes, PROBES, NEIGHBOURS >> half, variances[half])));
    for (int i = 0; i < PROBES; i++)
        gain += variances[0][i] > 0 ? (sqrt(variances[1][i] / variances[0][i]) - 1) / PROBES : 0;
    *help = gain > least_gain;
    return IK_OK;
}

/* out[m, count] = K(points, training) U. A CPU's product would evaluate the kernel again for every
 * few columns, and is half as fast as stored tiles. */
static ik_status project(ik_gp_system *system, const ik_gp_summaries *sums, const double *points,
                         int64_t m, double *out) {
    ik_gp_worker *host = system->device_set->host;
    int64_t n = system->rows, count = sums->count, dims = system->kernel.dims;
    if (system->device_set->workers->queue.gpu) {
        ik_gp_job job = ik_gp_job_between(&system->kernel, points, m, system->x, n);
        job.v = ik_view_row_major(sums->weights, n, count);
        job.out = ik_view_row_major(out, m, count);
        return ik_gp_run(system->device_set, IK_GP_PRODUCT, &job);
    }
    ik_dense storage = {NULL, TILE_ROWS, ik_min(m, TILE_POINTS), TILE_ROWS + 16};
    IK_TRY(IK_NEW(&system->scratch, storage.data, storage.stride * storage.columns));
    for (int64_t point = 0; point < m; point += TILE_POINTS)
        for (int64_t row = 0; row < n; row += TILE_ROWS) {
            ik_dense tile = ik_dense_part(storage, 0, 0, ik_min(TILE_ROWS, n - row),
                                          ik_min(TILE_POINTS, m - point));
            IK_TRY(ik_gp_start_fill(host, &system->kernel, system->x + row * dims,
                                    points + point * dims, false, tile));
            IK_TRY(ik_dense_multiply(
                &host->dense,
                &(ik_dense_product){ik_dense_packed(sums->weights + row * count, count, tile.rows),
                                    tile, ik_dense_packed(out + point * count, count, tile.columns),
                                    .alpha = 1, .beta = row > 0}));
        }
    return IK_OK;
}

/* Factors a b^T, plus `jitter` on its diagonal, and replaces a and b by L^-1 a and L^-1 b. Says
 * whether the factor exists. */
static ik_status whiten(ik_gp_system *system, ik_dense a, ik_dense b, double jitter, bool *done) {
    ik_dense_engine *host = &system->device_set->host->dense;
    ik_dense gram = ik_dense_packed(NULL, a.rows, a.rows);
    IK_TRY(IK_NEW(&system->scratch, gram.data, a.rows * a.rows));
    IK_TRY(ik_dense_multiply(host, &(ik_dense_product){a, b, gram, .transpose_b = true,
                                                       .lower = a.data == b.data, .alpha = 1}));
    for (int64_t j = 0; j < a.rows; j++)
        gram.data[j * (a.rows + 1)] += 1e-13 * gram.data[j * (a.rows + 1)] + jitter;
    IK_TRY(ik_dense_factor(host, gram, done));
    if (*done && a.data != b.data)
        IK_TRY(ik_dense_solve(host, gram, false, b));
    return *done ? ik_dense_solve(host, gram, false, a) : IK_OK;
}

static ik_status keep_on_devices(const ik_gp_system *system, ik_gp_resident which,
                                 const double *values, int64_t count) {
    return ik_gp_keep_resident(system->device_set, which, values,
                               (size_t)(system->rows * count) * sizeof *values);
}

/* Each sum costs a column of the pass over all pairs. The last pivots, whose variance over all rows
 * is only a few times the noise, would tighten the bound by little. */
static int64_t useful_pivots(const ik_gp_system *system, ik_dense factor) {
    double least = 10 * system->mean_diagonal / (double)system->rows;
    int64_t count = factor.rows;
    while (count > FEWEST_SUMMARIES &&
           pow(factor.data[(count - 1) * (factor.stride + 1)], 2) < least)
        count--;
    return count;
}

/* The weights span the columns of a pivoted Cholesky factor, each row over its noise. */
static ik_status make_summaries(ik_gp_system *system, int64_t most, ik_gp_summaries *sums) {
    ik_gp_worker *host = system->device_set->host;
    int64_t n = system->rows;
    ik_gp_pivots pivots;
    double *scales;
    bool done = false;
    IK_TRY(ik_gp_choose_pivots(system, most, &pivots));
    int64_t count = sums->count = pivots.factor.rows = pivots.factor.columns =
        useful_pivots(system, pivots.factor);
    IK_TRY(IK_NEW(&sums->pool, sums->weights, n * count));
    IK_TRY(IK_NEW(&sums->pool, sums->covariances, n * count));
    IK_TRY(IK_NEW(&system->scratch, scales, n));
    ik_dense weights = ik_dense_packed(sums->weights, count, n);
    for (int64_t i = 0; i < n; i++)
        scales[i] = 1 / (system->diagonal[i] + pivots.mean_residual + ik_gp_least_diagonal(system));
    IK_TRY(ik_gp_start_fill(host, &system->kernel, pivots.points, system->x, false, weights));
    IK_TRY(ik_dense_solve(&host->dense, pivots.factor, false, weights));
    IK_TRY(ik_dense_apply(&host->dense, IK_DENSE_SCALE_COLUMNS, weights,
                          ik_dense_packed(scales, 1, n)));
    IK_TRY(whiten(system, weights, weights, 0, &done));
    if (done) {
        IK_TRY(keep_on_devices(system, IK_GP_SUMMARY_WEIGHTS, sums->weights, count));
        IK_TRY(project(system, sums, system->x, n, sums->covariances));
        for (int64_t i = 0; i < n * count; i++)
            sums->covariances[i] += system->diagonal[i / count] * sums->weights[i];
        /* Noise on the sums keeps the bound a bound, and this much outweighs their rounding. */
        IK_TRY(whiten(system, weights, ik_dense_packed(sums->covariances, count, n),
                      1e-14 * (double)n * system->mean_variance, &done));
    }
    sums->count = done ? count : 0;
    IK_TRY(keep_on_devices(system, IK_GP_SUMMARY_WEIGHTS, sums->weights, sums->count));
    return keep_on_devices(system, IK_GP_SUMMARY_COVARIANCES, sums->covariances, sums->count);
}

void ik_gp_forget_summaries(ik_gp_device_set *device_set, ik_gp_summaries *summaries) {
    ik_gp_keep_resident(device_set, IK_GP_SUMMARY_WEIGHTS, NULL, 0);
    ik_gp_keep_resident(device_set, IK_GP_SUMMARY_COVARIANCES, NULL, 0);
    ik_pool_release(&summaries->pool, IK_OK);
    *summaries = (ik_gp_summaries){0};
}

static ik_status decide(ik_gp_system *system, ik_gp_summaries *sums) {
    int64_t most = ik_min(MOST_SUMMARIES, MOST_WEIGHTS / system->rows);
    bool help = false;
    if (system->rows > NEIGHBOURS + PROBES && most >= FEWEST_SUMMARIES)
        IK_TRY(far_rows_help(system, &help));
    ik_status status = help ? make_summaries(system, most, sums) : IK_OK;
    sums->decided = status == IK_OK;
    if (status != IK_OK)
        ik_gp_forget_summaries(system->device_set, sums);
    return ik_pool_release(&system->scratch, status);
}

static ik_status condition_with_summaries(ik_gp_system *system, const ik_gp_summaries *sums,
                                          const double *points, int64_t m, double *out) {
    double *projected;
    IK_TRY(IK_NEW(&system->scratch, projected, m * sums->count));
    IK_TRY(project(system, sums, points, m, projected));
    ik_gp_job job = nearest_job(system, points, m, NEIGHBOURS_BESIDE_SUMMARIES, out);
    job.summaries1 = ik_view_row_major(projected, m, sums->count);
    job.summaries2 = ik_view_row_major(sums->covariances, system->rows, sums->count);
    return ik_gp_run(system->device_set, IK_GP_CONDITION, &job);
}

static ik_status bound(ik_gp_system *system, ik_gp_summaries *sums, const double *points, int64_t m,
                       double *out) {
    if (sums && !sums->decided)
        IK_TRY(decide(system, sums));
    if (!sums || !sums->count) {
        ik_gp_job job = nearest_job(system, points, m, NEIGHBOURS, out);
        return ik_gp_run(system->device_set, IK_GP_CONDITION, &job);
    }
    for (int64_t first = 0; first < m; first += POINTS_AT_ONCE)
        IK_TRY(ik_pool_release(
            &system->scratch,
            condition_with_summaries(system, sums, points + first * system->kernel.dims,
                                     ik_min(POINTS_AT_ONCE, m - first), out + first)));
    return IK_OK;
}

ik_status ik_gp_bound_variances(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                                ik_gp_summaries *summaries, const double *points, int64_t m,
                                double *out) {
    ik_gp_system system;
    ik_status status = ik_gp_problem_system(problem, hyper, NULL, &system);
    return ik_gp_system_close(&system,
                              status == IK_OK ? bound(&system, summaries, points, m, out) : status);
}
