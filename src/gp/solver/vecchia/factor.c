#include "gp/solver/vecchia/factor.h"

#include <float.h>
#include <math.h>
#include <string.h>

static ik_dense_engine *dense_of(const ik_gp_system *system) {
    return &system->device_set->host->dense;
}

static ik_status open_factor(ik_gp_system *system) {
    ik_pool *pool = &system->state;
    IK_TRY(ik_gp_open_graph(system));
    IK_TRY(IK_NEW(pool, system->sparse, 1));
    ik_gp_sparse_factor *factor = system->sparse;
    *factor = (ik_gp_sparse_factor){0};
    IK_TRY(ik_gp_in_order(pool, system, system->diagonal, &factor->diagonal));
    if (!system->ordering->graph->rank)
        return IK_OK;
    IK_TRY(ik_gp_factor_pivots(pool, system, &factor->pivot_factor));
    return ik_gp_find_basis(pool, system, factor->pivot_factor, system->ordering->x, system->rows,
                            &factor->basis);
}

ik_gp_regression ik_gp_rows_regression(const ik_gp_system *system) {
    const ik_gp_graph *graph = system->ordering->graph;
    ik_gp_points rows = {system->ordering->x, system->sparse->diagonal, system->sparse->basis};
    return (ik_gp_regression){&system->kernel,
                              rows,
                              rows,
                              system->rows,
                              graph->rank,
                              graph->width,
                              .neighbours = graph->neighbours,
                              .least_variance = 4 * DBL_EPSILON * system->mean_variance};
}

ik_gp_sparse ik_gp_whitening(const ik_gp_system *system) {
    const ik_gp_graph *graph = system->ordering->graph;
    return (ik_gp_sparse){&system->device_set->host->queue,
                          system->rows,
                          graph->width,
                          graph->neighbours,
                          system->sparse->weights,
                          .scales = system->sparse->scales};
}

static ik_status factor_low_rank(ik_gp_system *system, int64_t rank) {
    ik_gp_sparse_factor *factor = system->sparse;
    ik_gp_sparse whitening = ik_gp_whitening(system);
    bool positive = false;
    factor->inner = ik_dense_packed(NULL, rank, rank);
    IK_TRY(IK_NEW(&system->state, factor->whitened, system->rows * rank));
    IK_TRY(IK_NEW(&system->state, factor->inner.data, rank * rank));
    IK_TRY(ik_gp_sparse_multiply(&whitening, factor->basis, factor->basis, rank, factor->whitened));
    ik_dense z = ik_dense_packed(factor->whitened, rank, system->rows);
    IK_TRY(ik_dense_multiply(
        dense_of(system),
        &(ik_dense_product){z, z, factor->inner, .transpose_b = true, .lower = true, .alpha = 1}));
    for (int64_t j = 0; j < rank; j++)
        factor->inner.data[j * (rank + 1)] += 1;
    IK_TRY(ik_dense_factor(dense_of(system), factor->inner, &positive));
    for (int64_t j = 0; positive && j < rank; j++)
        factor->log_determinant += 2 * log(factor->inner.data[j * (rank + 1)]);
    return positive ? IK_OK : ik_gp_singular(system);
}

ik_status ik_gp_find_sparse_factor(ik_gp_system *system) {
    ik_gp_sparse_factor *factor = system->sparse;
    if (factor->found)
        return IK_OK;
    IK_TRY(ik_gp_link_rows(system));
    ik_gp_regression job = ik_gp_rows_regression(system);
    if (!factor->scales) {
        IK_TRY(IK_NEW(&system->state, factor->weights, job.count * job.width));
        IK_TRY(IK_NEW(&system->state, factor->scales, job.count));
    }
    job.weights = factor->weights;
    job.variances = factor->scales;
    IK_TRY(ik_gp_regress(&system->device_set->host->queue, &job));
    factor->log_determinant = 0;
    for (int64_t i = 0; i < job.count; i++) {
        if (!(job.variances[i] > job.least_variance))
            return ik_gp_singular(system);
        factor->log_determinant += log(job.variances[i]);
        factor->scales[i] = 1 / sqrt(job.variances[i]);
    }
    if (job.rank)
        IK_TRY(factor_low_rank(system, job.rank));
    factor->found = true;
    return IK_OK;
}

ik_status ik_gp_take_low_rank(const ik_gp_system *system, int64_t columns, double *t,
                              double *coefficients) {
    const ik_gp_sparse_factor *factor = system->sparse;
    ik_dense z = ik_dense_packed(factor->whitened, factor->inner.rows, system->rows);
    ik_dense values = ik_dense_packed(t, columns, system->rows);
    ik_dense c = ik_dense_packed(coefficients, factor->inner.rows, columns);
    IK_TRY(ik_dense_multiply(dense_of(system),
                             &(ik_dense_product){z, values, c, .transpose_b = true, .alpha = 1}));
    IK_TRY(ik_dense_solve_both(dense_of(system), factor->inner, c));
    return ik_dense_multiply(
        dense_of(system),
        &(ik_dense_product){c, z, values, .transpose_a = true, .alpha = -1, .beta = 1});
}

ik_status ik_gp_apply_inverse(const ik_gp_system *system, int64_t columns, double *v, double *t,
                              double *coefficients) {
    ik_gp_sparse whitening = ik_gp_whitening(system);
    IK_TRY(ik_gp_sparse_multiply(&whitening, v, v, columns, t));
    if (system->ordering->graph->rank)
        IK_TRY(ik_gp_take_low_rank(system, columns, t, coefficients));
    memset(v, 0, (size_t)(system->rows * columns) * sizeof *v);
    return ik_gp_sparse_add_transposed(&whitening, t, columns, v);
}

static ik_status invert(ik_gp_system *system, double *v) {
    ik_pool pool = {0};
    double *t;
    IK_TRY(IK_NEW(&pool, t, system->rows + system->ordering->graph->rank));
    return ik_pool_release(&pool, ik_gp_apply_inverse(system, 1, v, t, t + system->rows));
}

static ik_status solve_columns(ik_gp_system *system, const ik_gp_solve *solve) {
    IK_TRY(ik_gp_find_sparse_factor(system));
    return ik_gp_solve_by_columns(system, solve, invert);
}

/* The squares of U's columns, less those of M^-1/2 Z^T U's. */
static ik_status find_inverse_diagonal(ik_gp_system *system, double *out) {
    const ik_gp_sparse_factor *factor = system->sparse;
    const int32_t *rows = system->ordering->rows;
    ik_gp_sparse u = ik_gp_whitening(system);
    int64_t n = system->rows, rank = system->ordering->graph->rank;
    for (int64_t i = 0; i < n; i++)
        out[rows[i]] = u.scales[i] * u.scales[i];
    for (int64_t link = 0; link < n * u.width; link++)
        if (u.neighbours[link] >= 0)
            out[rows[u.neighbours[link]]] += pow(u.weights[link] * u.scales[link / u.width], 2);
    if (!rank)
        return IK_OK;
    ik_dense columns = ik_dense_packed(NULL, rank, n);
    IK_TRY(IK_NEW(&system->scratch, columns.data, n * rank));
    IK_TRY(ik_dense_apply(dense_of(system), IK_DENSE_CLEAR, columns, columns));
    IK_TRY(ik_gp_sparse_add_transposed(&u, factor->whitened, rank, columns.data));
    IK_TRY(ik_dense_solve(dense_of(system), factor->inner, false, columns));
    for (int64_t i = 0; i < n * rank; i++)
        out[rows[i / rank]] -= columns.data[i] * columns.data[i];
    return IK_OK;
}

static ik_status log_det(ik_gp_system *system, ik_gp_determinant *determinant) {
    IK_TRY(ik_gp_find_sparse_factor(system));
    determinant->logarithm = system->sparse->log_determinant;
    if (determinant->inverse_diagonal)
        IK_TRY(find_inverse_diagonal(system, determinant->inverse_diagonal));
    return determinant->solve ? solve_columns(system, determinant->solve) : IK_OK;
}

const ik_gp_solver_methods ik_gp_vecchia = {
    open_factor,          solve_columns,        log_det, ik_gp_reopen, NULL,
    ik_gp_vecchia_slopes, ik_gp_vecchia_predict};
