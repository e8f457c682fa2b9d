/* A pivoted Cholesky factor of K, which low-rank approximations start from. */
#ifndef IK_GP_SOLVER_PIVOTS_H
#define IK_GP_SOLVER_PIVOTS_H

#include "gp/solver/system.h"

/* Pivot rows, with the Cholesky factor of the kernel between them. */
typedef struct ik_gp_pivots {
    double *points;
    ik_dense factor;
    double mean_residual;     /* of the diagonal that they leave unexplained */
    double mean_log_diagonal; /* of that residual plus the noise */
} ik_gp_pivots;

/* Adds pivots until they explain enough or there are `most`. Uses the system's scratch pool. */
ik_status ik_gp_choose_pivots(ik_gp_system *system, int64_t most, ik_gp_pivots *pivots);

/* Keeps an approximation's diagonal positive where the noise is 0. */
static inline double ik_gp_least_diagonal(const ik_gp_system *system) {
    return 1e-12 * system->mean_variance;
}

#endif
