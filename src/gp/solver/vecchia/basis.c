/* Neighbours alone cannot average much noise away, so where the function is smooth they leave too
 * high a variance. Half the logarithm of what a basis takes off that variance is the likelihood
 * that it gains for each row, and a few hundred rows show it.
 */
#include "gp/solver/vecchia/basis.h"

#include "gp/solver/pivots.h"

#include <math.h>
#include <string.h>

enum { LEAST_RANK = 16, PROBES = 128 };

/* The gain for each row that pays for any basis, and for each of its columns. */
static const double least_gain = 0.004, gain_per_column = 5e-5;

static bool is_linear_term(const ik_gp_expression *expression, int t) {
    uint32_t term = expression->terms[t];
    return __builtin_popcount(term) == 1 &&
           expression->factors[__builtin_ctz(term)].kind == IK_GP_LINEAR;
}

/* The kernel with only its linear terms and constants, or with only the others. */
static ik_status select_terms(ik_pool *pool, bool linear, ik_gp_kernel *kernel) {
    ik_gp_expression *copy;
    size_t bytes = ik_gp_expression_bytes(kernel->expression);
    IK_TRY(ik_pool_allocate(pool, IK_HOST, 1, bytes, &copy));
    kernel->expression = memcpy(copy, kernel->expression, bytes);
    for (int t = 0; t < copy->term_count; t++)
        if ((!copy->terms[t] || is_linear_term(copy, t)) != linear)
            copy->outputscales[t] = 0;
    return IK_OK;
}

ik_status ik_gp_factor_pivots(ik_pool *pool, const ik_gp_system *system,
                              ik_gp_pivot_factor *factor) {
    const ik_gp_graph *graph = system->ordering->graph;
    ik_gp_worker *host = system->device_set->host;
    ik_dense *matrix = &factor->matrix;
    bool positive = false;
    *matrix = ik_dense_packed(NULL, graph->rank, graph->rank);
    IK_TRY(IK_NEW(pool, matrix->data, graph->rank * graph->rank));
    IK_TRY(ik_dense_apply(&host->dense, IK_DENSE_CLEAR, *matrix, *matrix));
    for (int i = 0; i < IK_GP_BASIS_PARTS; i++) {
        int64_t first = i ? graph->linear_rank : 0,
                count = i ? graph->rank - first : graph->linear_rank;
        ik_gp_basis_part *part = &factor->parts[i];
        *part = (ik_gp_basis_part){system->kernel, graph->pivots + first * system->kernel.dims,
                                   first, count};
        if (graph->linear_rank)
            IK_TRY(select_terms(pool, i == 0, &part->kernel));
        if (count)
            IK_TRY(ik_gp_start_fill(host, &part->kernel, part->pivots, part->pivots, true,
                                    ik_dense_part(*matrix, first, first, count, count)));
    }
    for (int64_t j = 0; j < graph->rank; j++)
        matrix->data[j * (graph->rank + 1)] *= 1 + IK_GP_PIVOT_JITTER;
    IK_TRY(ik_dense_factor(&host->dense, *matrix, &positive));
    return positive ? IK_OK : ik_gp_singular(system);
}

ik_status ik_gp_find_basis(ik_pool *pool, ik_gp_worker *worker, const ik_gp_pivot_factor *factor,
                           const double *x, int64_t count, double **basis) {
    IK_TRY(IK_NEW_ON(pool, worker->queue.device, *basis, count * factor->matrix.rows));
    ik_dense columns = ik_dense_packed(*basis, factor->matrix.rows, count);
    for (const ik_gp_basis_part *part = factor->parts; part < factor->parts + IK_GP_BASIS_PARTS;
         part++)
        if (part->count)
            IK_TRY(ik_gp_start_fill(worker, &part->kernel, part->pivots, x, false,
                                    ik_dense_part(columns, part->first, 0, part->count, count)));
    return ik_gp_dense_solve(worker, factor->matrix, false, columns);
}

/* ---- Choosing the pivots ---- */

/* The linear terms get none if they would need more than `most`. */
static void list_linear_pivots(const ik_gp_system *system, int64_t most) {
    ik_gp_graph *graph = system->ordering->graph;
    int64_t dims = system->kernel.dims, count = 1;
    memset(graph->pivots, 0, (size_t)(most * dims) * sizeof(double));
    for (int64_t k = 0; k < dims; k++)
        if (ik_gp_linear_weight(system->kernel.expression, k) > 0 && count++ < most)
            graph->pivots[(count - 1) * dims + k] = 1;
    graph->linear_rank = count > 1 && count <= most ? count : 0;
}

/* Adds rows to the pivots, for the other terms, and says how many. */
static ik_status list_row_pivots(ik_gp_system *system, int64_t most, int64_t *count) {
    const ik_gp_graph *graph = system->ordering->graph;
    ik_gp_kernel whole = system->kernel, others = whole;
    ik_gp_pivots pivots;
    if (graph->linear_rank)
        IK_TRY(select_terms(&system->scratch, false, &others));
    if (most < LEAST_RANK || !(ik_gp_prior_variance(&others, system->x) > 0))
        return IK_OK;
    system->kernel = others;
    ik_status status = ik_gp_choose_pivots(system, most, &pivots);
    system->kernel = whole;
    IK_TRY(status);
    *count = pivots.factor.rows;
    memcpy(graph->pivots + graph->linear_rank * whole.dims, pivots.points,
           (size_t)(*count * whole.dims) * sizeof(double));
    return IK_OK;
}

/* The regressions of some late rows, on copies of their neighbours. The probes come first. */
static ik_status list_probes(ik_gp_system *system, ik_gp_regression *job) {
    const ik_gp_graph *graph = system->ordering->graph;
    int64_t dims = system->kernel.dims, total = PROBES * (graph->width + 1);
    int32_t *rows;
    double *x, *diagonal;
    IK_TRY(IK_NEW(&system->scratch, rows, total));
    IK_TRY(IK_NEW(&system->scratch, x, total * dims));
    IK_TRY(IK_NEW(&system->scratch, diagonal, total));
    for (int i = 0; i < PROBES; i++)
        rows[i] = (int32_t)(system->rows - 1 - i * (system->rows / 2 / PROBES));
    IK_TRY(ik_gp_launch(system->device_set->host, ik_gp_find_nearest,
                        &(ik_gp_search_job){graph->tree, graph->embedded, PROBES, rows,
                                            graph->width, rows + PROBES}));
    for (int64_t i = 0; i < total; i++) {
        memcpy(x + i * dims, system->x + rows[i] * dims, (size_t)dims * sizeof *x);
        diagonal[i] = system->diagonal[rows[i]];
        rows[i] = (int32_t)i;
    }
    *job =
        (ik_gp_regression){&system->kernel, {x, .diagonal = diagonal}, {x, .diagonal = diagonal},
                           PROBES,          .width = graph->width,     .neighbours = rows + PROBES};
    return IK_OK;
}

static ik_status regress_probes(ik_pool *pool, const ik_gp_system *system, ik_gp_regression job,
                                double *mean) {
    double variances[PROBES], *basis = NULL;
    ik_gp_worker *host = system->device_set->host;
    ik_gp_pivot_factor factor;
    job.variances = variances;
    job.rank = system->ordering->graph->rank;
    if (job.rank) {
        IK_TRY(ik_gp_factor_pivots(pool, system, &factor));
        IK_TRY(ik_gp_find_basis(pool, host, &factor, job.rows.x, PROBES * (job.width + 1), &basis));
    }
    job.rows.basis = job.points.basis = basis;
    IK_TRY(ik_gp_launch(host, ik_gp_regress, &job));
    *mean = 0;
    for (int i = 0; i < PROBES; i++)
        *mean += log(variances[i]) / PROBES;
    return IK_OK;
}

/* The probes' mean log variance given the graph's pivots, or NaN if those are singular. */
static ik_status probe(const ik_gp_system *system, ik_gp_regression job, double *mean) {
    ik_pool pool = {0};
    *mean = NAN;
    ik_status status = ik_pool_release(&pool, regress_probes(&pool, system, job, mean));
    return status == IK_ERR_NUMERIC ? IK_OK : status;
}

ik_status ik_gp_choose_rank(ik_gp_system *system) {
    ik_gp_graph *graph = system->ordering->graph;
    int64_t n = system->rows, most = ik_gp_most_rank(n), rows = 0, best_rows = 0;
    if (n < 4 * ik_max(PROBES, graph->width))
        return IK_OK;
    ik_gp_regression job;
    double without = 0, best = least_gain;
    IK_TRY(IK_NEW(&system->ordering->pool, graph->pivots, most * system->kernel.dims));
    list_linear_pivots(system, most);
    IK_TRY(list_row_pivots(system, most - graph->linear_rank, &rows));
    IK_TRY(list_probes(system, &job));
    graph->rank = graph->linear_rank;
    IK_TRY(probe(system, job, &without));
    for (; rows; rows /= 2) {
        double with = 0;
        graph->rank = graph->linear_rank + rows;
        IK_TRY(probe(system, job, &with));
        /* Each column's coefficient must be learnt, which costs the late rows 1 / (2 n). */
        double price = (double)rows * (gain_per_column + 0.5 / (double)n);
        double gain = (without - with) / 2;
        if (gain - price > best && isfinite(gain)) {
            best = gain - price;
            best_rows = rows;
        }
        if (gain <= best || rows <= LEAST_RANK) /* fewer columns gain less */
            break;
    }
    graph->rank = graph->linear_rank + best_rows;
    return ik_group_broadcast(ik_gp_group(system->device_set), &graph->rank, sizeof graph->rank);
}
