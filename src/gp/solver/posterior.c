#include "gp/solver/posterior.h"

#include <math.h>

/* A variance is what little the data leave of the prior's, so its solve must be tighter. */
static ik_gp_solve solve_for(const ik_gp_system *system, const double *points, int64_t m) {
    double share = fmin(1, system->mean_diagonal / system->mean_variance);
    return (ik_gp_solve){m, .points = points,
                         .tol = fmin(system->tol, fmax(system->tol * sqrt(share), 1e-9))};
}

ik_status ik_gp_posterior_variances(ik_gp_system *system, const double *points, int64_t m,
                                    double *out, double *weights) {
    ik_gp_solve solve = solve_for(system, points, m);
    solve.squares = out;
    solve.x = weights;
    IK_TRY(ik_gp_system_solve(system, &solve));
    for (int64_t i = 0; i < m; i++)
        out[i] = ik_gp_prior_variance(&system->kernel, points + i * system->kernel.dims) - out[i];
    return IK_OK;
}

ik_status ik_gp_posterior_covariance(ik_gp_system *system, const double *points, int64_t m,
                                     double *out) {
    ik_gp_solve solve = solve_for(system, points, m);
    solve.gram = out;
    solve.gram_weight = -1;
    IK_TRY(ik_gp_start_fill(system->device_set->host, &system->kernel, points, points, false,
                            ik_dense_packed(out, m, m)));
    return ik_gp_system_solve(system, &solve);
}
