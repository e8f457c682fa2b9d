#include "gp/solver/vecchia/factor.h"

#include <float.h>
#include <math.h>

static ik_dense_engine *dense_of(const ik_gp_system *system) {
    return &system->device_set->host->dense;
}

static ik_gp_worker *worker_of(const ik_gp_system *system) {
    return system->ordering->graph->worker;
}

static ik_status open_graph(ik_gp_system *system) {
    ik_status status = ik_gp_build_graph(system);
    if (status == IK_OK)
        status = ik_gp_choose_rank(system);
    if (status != IK_OK)
        ik_gp_ordering_clear(system->ordering);
    return status;
}

static ik_status open_factor(ik_gp_system *system) {
    ik_pool *pool = &system->state;
    if (!system->ordering->rows)
        IK_TRY(open_graph(system));
    IK_TRY(IK_NEW(pool, system->sparse, 1));
    ik_gp_sparse_factor *factor = system->sparse;
    *factor = (ik_gp_sparse_factor){0};
    IK_TRY(ik_gp_in_order(pool, system, system->diagonal, &factor->diagonal));
    if (!system->ordering->graph->rank)
        return IK_OK;
    IK_TRY(
        ik_gp_agree_on_singular(system, ik_gp_factor_pivots(pool, system, &factor->pivot_factor)));
    return ik_gp_find_basis(pool, worker_of(system), &factor->pivot_factor,
                            ik_gp_graph_copy_of(system)->x, system->rows, &factor->basis);
}

ik_gp_regression ik_gp_rows_regression(const ik_gp_system *system) {
    const ik_gp_graph *graph = system->ordering->graph;
    return (ik_gp_regression){
        &system->kernel,
        {system->ordering->x, system->sparse->diagonal, .basis = system->sparse->basis},
        .count = system->rows,
        .rank = graph->rank,
        .width = graph->width,
        .least_variance = 4 * DBL_EPSILON * system->mean_variance};
}

ik_gp_sparse ik_gp_whitening(const ik_gp_system *system) {
    const ik_gp_graph *graph = system->ordering->graph;
    return (ik_gp_sparse){graph->worker,
                          system->rows,
                          system->rows,
                          graph->width,
                          ik_gp_graph_copy_of(system)->neighbours,
                          system->sparse->weights,
                          .scales = system->sparse->scales_there,
                          .starts = graph->starts,
                          .links = graph->links};
}

ik_status ik_gp_prepare_transpose(const ik_gp_system *system) {
    ik_gp_graph *graph = system->ordering->graph;
    ik_gp_sparse u = ik_gp_whitening(system);
    if (graph->links || !graph->worker->queue.gpu)
        return IK_OK;
    IK_TRY(ik_gp_transpose_links(&system->ordering->pool, graph->neighbours, &u));
    graph->starts = u.starts;
    graph->links = u.links;
    return IK_OK;
}

static ik_status factor_low_rank(ik_gp_system *system, int64_t rank) {
    ik_gp_sparse_factor *factor = system->sparse;
    ik_gp_sparse u = ik_gp_whitening(system);
    bool positive = false;
    factor->inner = ik_dense_packed(NULL, rank, rank);
    IK_TRY(
        IK_NEW_ON(&system->state, u.worker->queue.device, factor->whitened, system->rows * rank));
    IK_TRY(IK_NEW(&system->state, factor->inner.data, rank * rank));
    IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_PRODUCT, &u, factor->basis, factor->basis, rank,
                              factor->whitened));
    ik_dense z = ik_dense_packed(factor->whitened, rank, system->rows);
    /* cuBLAS splits a long sum between blocks only in a full product. */
    IK_TRY(ik_gp_dense_multiply(u.worker,
                                (ik_dense_product){z, z, factor->inner, .transpose_b = true,
                                                   .lower = !u.worker->queue.gpu, .alpha = 1}));
    for (int64_t j = 0; j < rank; j++)
        factor->inner.data[j * (rank + 1)] += 1;
    IK_TRY(ik_dense_factor(dense_of(system), factor->inner, &positive));
    for (int64_t j = 0; positive && j < rank; j++)
        factor->log_determinant += 2 * log(factor->inner.data[j * (rank + 1)]);
    return positive ? IK_OK : IK_ERR_NUMERIC;
}

static ik_status factor_rows(ik_gp_system *system) {
    ik_gp_sparse_factor *factor = system->sparse;
    ik_gp_regression job = ik_gp_rows_regression(system);
    if (!factor->scales) {
        IK_TRY(IK_NEW_ON(&system->state, worker_of(system)->queue.device, factor->weights,
                         job.count * job.width));
        IK_TRY(IK_NEW(&system->state, factor->scales, job.count));
    }
    job.weights = factor->weights;
    job.variances = factor->scales;
    IK_TRY(ik_gp_share_regression(system, &job));
    bool positive = true;
    factor->log_determinant = 0;
    for (int64_t i = 0; i < job.count; i++) {
        positive &= job.variances[i] > job.least_variance;
        factor->log_determinant += log(job.variances[i]);
        factor->scales[i] = 1 / sqrt(job.variances[i]);
    }
    factor->scales_there = factor->scales;
    IK_TRY(IK_GP_UPLOAD(&system->state, worker_of(system), factor->scales_there, job.count));
    IK_TRY(ik_gp_agree_on_singular(system, positive ? IK_OK : IK_ERR_NUMERIC));
    return job.rank ? ik_gp_agree_on_singular(system, factor_low_rank(system, job.rank)) : IK_OK;
}

ik_status ik_gp_find_sparse_factor(ik_gp_system *system) {
    if (system->sparse->found)
        return IK_OK;
    IK_TRY(ik_gp_link_rows(system));
    IK_TRY(factor_rows(system));
    system->sparse->found = true;
    return IK_OK;
}

ik_status ik_gp_take_low_rank(const ik_gp_system *system, int64_t columns, double *t,
                              double *coefficients) {
    const ik_gp_sparse_factor *factor = system->sparse;
    ik_dense z = ik_dense_packed(factor->whitened, factor->inner.rows, system->rows);
    ik_dense values = ik_dense_packed(t, columns, system->rows);
    ik_dense c = ik_dense_packed(coefficients, factor->inner.rows, columns);
    IK_TRY(ik_gp_dense_multiply(worker_of(system),
                                (ik_dense_product){z, values, c, .transpose_b = true, .alpha = 1}));
    IK_TRY(ik_dense_solve_both(dense_of(system), factor->inner, c));
    return ik_gp_dense_multiply(
        worker_of(system),
        (ik_dense_product){c, z, values, .transpose_a = true, .alpha = -1, .beta = 1});
}

ik_status ik_gp_apply_inverse(const ik_gp_system *system, int64_t columns, double *v, double *t,
                              double *coefficients) {
    IK_TRY(ik_gp_prepare_transpose(system));
    ik_gp_sparse u = ik_gp_whitening(system);
    IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_PRODUCT, &u, v, v, columns, t));
    if (system->ordering->graph->rank)
        IK_TRY(ik_gp_take_low_rank(system, columns, t, coefficients));
    return ik_gp_sparse_apply(IK_GP_SPARSE_TRANSPOSE, &u, NULL, t, columns, v);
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
    const ik_gp_graph *graph = system->ordering->graph;
    const int32_t *rows = system->ordering->rows;
    ik_gp_worker *worker = graph->worker, *host = system->device_set->host;
    int64_t n = system->rows, links = n * graph->width;
    const double *weights = factor->weights;
    IK_TRY(ik_gp_download(host, worker, IK_GP_IN, &weights, (size_t)links * sizeof *weights));
    for (int64_t i = 0; i < n; i++)
        out[rows[i]] = factor->scales[i] * factor->scales[i];
    for (int64_t link = 0; link < links; link++)
        if (graph->neighbours[link] >= 0)
            out[rows[graph->neighbours[link]]] +=
                pow(weights[link] * factor->scales[link / graph->width], 2);
    IK_TRY(ik_gp_write_back(host, worker));
    if (!graph->rank)
        return IK_OK;
    ik_dense columns = ik_dense_packed(NULL, graph->rank, n);
    double *squares;
    IK_TRY(IK_NEW(&system->scratch, squares, n));
    IK_TRY(IK_NEW_ON(&system->scratch, worker->queue.device, columns.data, n * graph->rank));
    IK_TRY(ik_gp_prepare_transpose(system));
    ik_gp_sparse u = ik_gp_whitening(system);
    IK_TRY(ik_gp_sparse_apply(IK_GP_SPARSE_TRANSPOSE, &u, NULL, factor->whitened, graph->rank,
                              columns.data));
    IK_TRY(ik_gp_dense_solve(worker, factor->inner, false, columns));
    IK_TRY(ik_gp_column_squares(worker, columns, squares));
    for (int64_t i = 0; i < n; i++)
        out[rows[i]] -= squares[i];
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
