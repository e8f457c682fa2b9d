/* The low-rank part, and how large to make it.
 *
 * Neighbours alone cannot average much noise away, so where the function is smooth they leave too
 * high a variance. Half the logarithm of what a basis takes off that variance is the likelihood
 * that it gains for each row, and a few hundred rows show it.
 */
#include "gp/solver/pivots.h"
#include "gp/solver/vecchia/graph.h"

#include <math.h>
#include <string.h>

enum { LEAST_RANK = 16, MOST_RANK = 256, PROBES = 128, MOST_ENTRIES = 1 << 27 };

/* The gain for each row that pays for any basis, and for each of its columns. */
static const double least_gain = 0.004, gain_per_column = 5e-5;

ik_status ik_gp_factor_pivots(ik_pool *pool, const ik_gp_system *system, ik_dense *factor) {
    const ik_gp_graph *graph = system->ordering->graph;
    ik_gp_worker *host = system->device_set->host;
    bool positive = false;
    *factor = ik_dense_packed(NULL, graph->rank, graph->rank);
    IK_TRY(IK_NEW(pool, factor->data, graph->rank * graph->rank));
    IK_TRY(ik_gp_start_fill(host, &system->kernel, graph->pivots, graph->pivots, true, *factor));
    for (int64_t j = 0; j < graph->rank; j++)
        factor->data[j * (graph->rank + 1)] *= 1 + IK_GP_PIVOT_JITTER;
    IK_TRY(ik_dense_factor(&host->dense, *factor, &positive));
    return positive ? IK_OK : ik_gp_singular(system);
}

ik_status ik_gp_find_basis(ik_pool *pool, const ik_gp_system *system, ik_dense factor,
                           const double *x, int64_t count, double **basis) {
    ik_gp_worker *host = system->device_set->host;
    IK_TRY(IK_NEW(pool, *basis, count * factor.rows));
    ik_dense columns = ik_dense_packed(*basis, factor.rows, count);
    IK_TRY(ik_gp_start_fill(host, &system->kernel, system->ordering->graph->pivots, x, false,
                            columns));
    return ik_dense_solve(&host->dense, factor, false, columns);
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
    IK_TRY(ik_gp_find_nearest(&system->device_set->host->queue,
                              &(ik_gp_search_job){&graph->tree, graph->embedded, PROBES, rows, NULL,
                                                  graph->width, rows + PROBES}));
    for (int64_t i = 0; i < total; i++) {
        memcpy(x + i * dims, system->x + rows[i] * dims, (size_t)dims * sizeof *x);
        diagonal[i] = system->diagonal[rows[i]];
        rows[i] = (int32_t)i;
    }
    *job = (ik_gp_regression){&system->kernel, {x, diagonal, NULL},   {x, diagonal, NULL},
                              PROBES,          .width = graph->width, .neighbours = rows + PROBES};
    return IK_OK;
}

/* The probes' mean log variance, given the graph's pivots. */
static ik_status probe(ik_pool *pool, const ik_gp_system *system, ik_gp_regression job,
                       double *mean) {
    double variances[PROBES], *basis = NULL;
    ik_dense factor;
    job.variances = variances;
    job.rank = system->ordering->graph->rank;
    if (job.rank) {
        IK_TRY(ik_gp_factor_pivots(pool, system, &factor));
        IK_TRY(
            ik_gp_find_basis(pool, system, factor, job.rows.x, PROBES * (job.width + 1), &basis));
    }
    job.rows.basis = job.points.basis = basis;
    IK_TRY(ik_gp_regress(&system->device_set->host->queue, &job));
    *mean = 0;
    for (int i = 0; i < PROBES; i++)
        *mean += log(variances[i]) / PROBES;
    return IK_OK;
}

ik_status ik_gp_choose_rank(ik_gp_system *system) {
    ik_gp_graph *graph = system->ordering->graph;
    int64_t n = system->rows, most = ik_min(MOST_RANK, MOST_ENTRIES / n), best_rank = 0;
    if (n < 4 * ik_max(PROBES, graph->width) || most < LEAST_RANK)
        return IK_OK;
    ik_gp_regression job;
    ik_gp_pivots pivots;
    double without = 0, best = least_gain;
    IK_TRY(list_probes(system, &job));
    IK_TRY(probe(&system->scratch, system, job, &without));
    IK_TRY(ik_gp_choose_pivots(system, most, &pivots));
    size_t bytes = (size_t)(pivots.factor.rows * system->kernel.dims) * sizeof(double);
    IK_TRY(ik_pool_allocate(&system->ordering->pool, IK_HOST, 1, bytes, &graph->pivots));
    memcpy(graph->pivots, pivots.points, bytes);
    for (graph->rank = pivots.factor.rows; graph->rank; graph->rank /= 2) {
        ik_pool pool = {0};
        double with = NAN;
        ik_status status = ik_pool_release(&pool, probe(&pool, system, job, &with));
        IK_TRY(status == IK_ERR_NUMERIC ? IK_OK : status);
        /* Each column's coefficient must be learnt, which costs the late rows 1 / (2 n). */
        double price = (double)graph->rank * (gain_per_column + 0.5 / (double)n);
        double gain = (without - with) / 2;
        if (gain - price > best && isfinite(gain)) {
            best = gain - price;
            best_rank = graph->rank;
        }
        if (gain <= best || graph->rank <= LEAST_RANK) /* fewer columns gain less */
            break;
    }
    graph->rank = best_rank;
    return IK_OK;
}
