#include "gp/solver/ordering.h"

ik_status ik_gp_in_order(ik_pool *pool, const ik_gp_system *system, const double *values,
                         double **ordered) {
    IK_TRY(IK_NEW(pool, *ordered, system->rows));
    return ik_gp_combine(ik_gp_batch_of(system, system->device_set->host, 1), NULL, NULL,
                         (ik_gp_terms){*ordered, values, .order = system->ordering->rows});
}

ik_status ik_gp_solve_by_columns(ik_gp_system *system, const ik_gp_solve *solve,
                                 ik_status (*invert)(ik_gp_system *system, double *v)) {
    const int32_t *rows = system->ordering->rows;
    int64_t n = system->rows, p = solve->columns;
    double *v;
    IK_TRY(IK_NEW(&system->scratch, v, n));
    for (int64_t c = 0; c < p; c++) {
        double square = 0;
        for (int64_t i = 0; i < n; i++)
            v[i] = solve->b[rows[i] * p + c];
        IK_TRY(invert(system, v));
        for (int64_t i = 0; i < n; i++) {
            const double *b = solve->b + rows[i] * p;
            square += b[c] * v[i];
            if (solve->x)
                solve->x[rows[i] * p + c] = v[i];
            for (int64_t other = 0; solve->gram && other < p; other++)
                solve->gram[c * p + other] += solve->gram_weight * b[other] * v[i];
        }
        if (solve->squares)
            solve->squares[c] = square;
    }
    return IK_OK;
}

ik_status ik_gp_reopen(ik_gp_system *system, int64_t old_rows) {
    (void)old_rows;
    ik_pool_release(&system->state, IK_OK);
    ik_gp_ordering_clear(system->ordering);
    return system->solver->open(system);
}
