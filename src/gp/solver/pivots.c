/* Choosing the pivots, on the host.
 *
 * Each round looks at fresh rows of the shuffled data. What the pivots so far leave of their
 * diagonal estimates what they leave of all rows, which says whether to go on. The round then runs
 * a greedy pivoted Cholesky among them. So the cost does not grow with the rows, no device waits on
 * another, and any set of devices gets the same pivots.
 */
#include "gp/solver/pivots.h"

#include <math.h>
#include <string.h>

enum { CANDIDATES = 512, ROUND_PIVOTS = 128 };

typedef struct round_state {
    const double *candidates;
    ik_dense known;    /* the factor's columns so far, transposed: rank by candidates */
    ik_dense residual; /* the kernel between the candidates, less what those explain */
    ik_dense fresh;    /* this round's columns */
    double diagonal[CANDIDATES];
} round_state;

static ik_status assess(ik_gp_system *system, int64_t first, ik_gp_pivots *pivots,
                        round_state *round) {
    ik_gp_worker *host = system->device_set->host;
    int64_t count = round->residual.rows;
    round->candidates = system->x + first * system->kernel.dims;
    round->known.rows = pivots->factor.rows;
    IK_TRY(ik_gp_start_fill(host, &system->kernel, round->candidates, round->candidates, false,
                            round->residual));
    if (round->known.rows) {
        IK_TRY(ik_gp_start_fill(host, &system->kernel, pivots->points, round->candidates, false,
                                round->known));
        IK_TRY(ik_dense_solve(&host->dense, pivots->factor, false, round->known));
        IK_TRY(ik_dense_multiply(&host->dense,
                                 &(ik_dense_product){round->known, round->known, round->residual,
                                                     .transpose_a = true, .alpha = -1, .beta = 1}));
    }
    pivots->mean_residual = pivots->mean_log_diagonal = 0;
    for (int64_t i = 0; i < count; i++) {
        round->diagonal[i] = fmax(round->residual.data[i * (count + 1)], 0);
        pivots->mean_residual += round->diagonal[i] / (double)count;
        pivots->mean_log_diagonal +=
            log(round->diagonal[i] + system->diagonal[first + i] + ik_gp_least_diagonal(system)) /
            (double)count;
    }
    return IK_OK;
}

/* Makes candidate `chosen` the round's pivot number `step`. */
static void add_pivot(int64_t dims, int64_t chosen, int64_t step, round_state *round,
                      ik_gp_pivots *pivots) {
    int64_t count = round->residual.rows, row = pivots->factor.rows, stride = pivots->factor.stride;
    double *column = round->fresh.data + step * count, root = sqrt(round->diagonal[chosen]);
    double *factor_row = pivots->factor.data + row;
    memcpy(column, round->residual.data + chosen * count, (size_t)count * sizeof *column);
    for (int64_t j = 0; j < round->known.rows; j++)
        factor_row[j * stride] = round->known.data[j + chosen * round->known.stride];
    for (int64_t earlier = 0; earlier < step; earlier++) {
        const double *other = round->fresh.data + earlier * count;
        double weight = other[chosen];
        factor_row[(round->known.rows + earlier) * stride] = weight;
        for (int64_t i = 0; i < count; i++)
            column[i] -= weight * other[i];
    }
    for (int64_t i = 0; i < count; i++) {
        column[i] /= root;
        round->diagonal[i] -= column[i] * column[i];
    }
    round->diagonal[chosen] = 0;
    factor_row[row * stride] = root;
    memcpy(pivots->points + row * dims, round->candidates + chosen * dims,
           (size_t)dims * sizeof(double));
    pivots->factor.rows = pivots->factor.columns = row + 1;
}

static int64_t run_round(const ik_gp_system *system, int64_t most, round_state *round,
                         ik_gp_pivots *pivots) {
    double negligible =
        fmax(system->mean_diagonal / (double)system->rows / 8, 10 * ik_gp_least_diagonal(system));
    int64_t step = 0;
    for (; step < most; step++) {
        int64_t best = 0; /* ties go to the lower row */
        for (int64_t i = 1; i < round->residual.rows; i++)
            best = round->diagonal[i] > round->diagonal[best] ? i : best;
        if (round->diagonal[best] <= negligible && pivots->factor.rows)
            break;
        add_pivot(system->kernel.dims, best, step, round, pivots);
    }
    return step;
}

static ik_status take_from_first_rank(const ik_gp_system *system, ik_gp_pivots *pivots) {
    ik_group *group = ik_gp_group(system->device_set);
    ik_dense *factor = &pivots->factor;
    IK_TRY(ik_group_broadcast(group, &factor->rows, sizeof factor->rows));
    factor->columns = factor->rows;
    size_t column_bytes = (size_t)factor->rows * sizeof(double);
    IK_TRY(ik_group_broadcast(group, factor->data, column_bytes * (size_t)factor->stride));
    IK_TRY(ik_group_broadcast(group, pivots->points, column_bytes * (size_t)system->kernel.dims));
    IK_TRY(ik_group_broadcast(group, &pivots->mean_residual, sizeof(double)));
    return ik_group_broadcast(group, &pivots->mean_log_diagonal, sizeof(double));
}

ik_status ik_gp_choose_pivots(ik_gp_system *system, int64_t most, ik_gp_pivots *pivots) {
    ik_pool *pool = &system->scratch;
    int64_t n = system->rows, count = ik_min(n, CANDIDATES);
    int64_t limit = ik_min(n, most), stride = limit + 8;
    *pivots = (ik_gp_pivots){.factor = {.stride = stride}};
    round_state round = {.known = {NULL, 0, count, stride},
                         .residual = ik_dense_packed(NULL, count, count),
                         .fresh = ik_dense_packed(NULL, count, ROUND_PIVOTS)};
    IK_TRY(IK_NEW(pool, pivots->points, limit * system->kernel.dims));
    IK_TRY(IK_NEW(pool, pivots->factor.data, stride * limit));
    IK_TRY(IK_NEW(pool, round.known.data, stride * count));
    IK_TRY(IK_NEW(pool, round.residual.data, count * count));
    IK_TRY(IK_NEW(pool, round.fresh.data, count * ROUND_PIVOTS));

    bool leads = ik_group_rank(ik_gp_group(system->device_set)) == 0;
    for (int64_t first = 0; leads; first = first + count < n ? first + count : 0) {
        IK_TRY(assess(system, ik_min(first, n - count), pivots, &round));
        /* What is left spreads over about `rank` more eigenvalues; stop once they sink below the
         * noise, when CG needs only a few iterations. */
        int64_t rank = pivots->factor.rows;
        bool enough =
            rank && 2 * pivots->mean_residual * (double)n <= system->mean_diagonal * (double)rank;
        if (enough || run_round(system, ik_min(ROUND_PIVOTS, limit - rank), &round, pivots) == 0)
            break;
    }
    return take_from_first_rank(system, pivots);
}
