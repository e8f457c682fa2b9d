#include "gp/solver/system.h"

static void average_diagonals(ik_gp_system *system) {
    double n = (double)system->rows;
    double precision = 0;
    system->mean_variance = 0;
    for (int64_t i = 0; i < system->rows; i++) {
        precision += 1 / system->diagonal[i];
        system->mean_variance +=
            ik_gp_prior_variance(&system->kernel, system->x + i * system->kernel.dims) / n;
    }
    system->mean_diagonal = n / precision;
}

ik_status ik_gp_system_open(ik_gp_system *system, const ik_gp_solver_methods *solver) {
    average_diagonals(system);
    system->solver = solver;
    if (!system->ordering)
        system->ordering = &system->own_ordering;
    return solver ? ik_pool_release(&system->scratch, solver->open(system)) : IK_OK;
}

ik_status ik_gp_system_close(ik_gp_system *system, ik_status status) {
    if (system->solver && system->solver->close)
        system->solver->close(system);
    ik_pool_release(&system->scratch, status);
    ik_pool_release(&system->state, status);
    ik_pool_release(&system->pool, status);
    ik_gp_ordering_clear(&system->own_ordering);
    *system = (ik_gp_system){0};
    return status;
}

ik_status ik_gp_system_solve(ik_gp_system *system, const ik_gp_solve *solve) {
    return ik_pool_release(&system->scratch, system->solver->solve(system, solve));
}

ik_status ik_gp_system_log_det(ik_gp_system *system, ik_gp_determinant *determinant) {
    determinant->logarithm = determinant->error = determinant->probes = 0;
    return ik_pool_release(&system->scratch, system->solver->log_det(system, determinant));
}

ik_status ik_gp_system_slopes(ik_gp_system *system, ik_gp_slopes *slopes) {
    return ik_pool_release(&system->scratch, system->solver->slopes(system, slopes));
}

ik_status ik_gp_system_predict(ik_gp_system *system, const ik_gp_posterior *posterior) {
    return ik_pool_release(&system->scratch, system->solver->predict(system, posterior));
}

ik_status ik_gp_singular(const ik_gp_system *system) {
    return IK_FAIL(IK_ERR_NUMERIC,
                   "the kernel matrix is singular at noise %g and outputscale %g, as when rows "
                   "repeat or lie close: raise the noise",
                   system->mean_diagonal, system->mean_variance);
}

ik_status ik_gp_agree_on_singular(const ik_gp_system *system, ik_status status) {
    bool singular = status == IK_ERR_NUMERIC;
    IK_TRY(singular ? IK_OK : status);
    IK_TRY(ik_group_broadcast(ik_gp_group(system->device_set), &singular, sizeof singular));
    return singular ? ik_gp_singular(system) : IK_OK;
}

ik_status ik_gp_system_append(ik_gp_system *system, int64_t rows, const double *x,
                              const double *diagonal) {
    int64_t old_rows = system->rows;
    system->rows = rows;
    system->x = x;
    system->diagonal = diagonal;
    average_diagonals(system);
    return ik_pool_release(&system->scratch, system->solver->append(system, old_rows));
}
