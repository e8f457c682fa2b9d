/* Preconditioners: matrices P near A that are cheap to invert, to sample from and to take the
 * determinant of. Which one is built, and of what rank, never depends on the devices. */
#ifndef IK_GP_SOLVER_PRECONDITIONER_H
#define IK_GP_SOLVER_PRECONDITIONER_H

#include "gp/solver/system.h"

/* P = D^1/2 (I + U^T U) D^1/2: a pivoted Cholesky factor of K, plus what it leaves on the
 * diagonal. It suits smooth kernels and much noise. */
typedef struct ik_gp_low_rank {
    int64_t rank;
    double *inverse_root; /* D^-1/2 */
    ik_dense *bases;      /* per worker: U's columns for its rows, on its device */
    ik_dense inner;       /* the Cholesky factor of I + U U^T */
    double *coefficients; /* scratch: rank by IK_GP_BATCH per worker */
} ik_gp_low_rank;

/* P^-1 = (I - B)^T D^-1 (I - B): each row regressed on its nearest earlier rows, after Vecchia.
 * It suits short length scales and little noise, where no affordable rank helps. */
typedef struct ik_gp_sparse_inverse {
    int32_t *neighbours;
    double *weights, *precision; /* B's entries and D^-1 */
    int64_t *dependent_start;    /* B's transpose, by compressed rows */
    int32_t *dependents;
    double *dependent_weights;
    double *innovations; /* scratch: a batch */
} ik_gp_sparse_inverse;

typedef struct ik_gp_preconditioner ik_gp_preconditioner;

struct ik_gp_preconditioner {
    ik_pool pool;
    double log_determinant;
    /* z = P^-1 r. */
    ik_status (*apply)(ik_gp_system *system, const ik_gp_preconditioner *self, const double *r,
                       int columns, double *z);
    /* IK_GP_BATCH columns with covariance P, from one word of signs per row and per rank. */
    ik_status (*sample)(ik_gp_system *system, const ik_gp_preconditioner *self,
                        const uint32_t *signs, double *z);
    ik_gp_low_rank low_rank;
    ik_gp_sparse_inverse sparse;
};

/* Pivot rows, with the Cholesky factor of the kernel between them. */
typedef struct ik_gp_pivots {
    double *points;
    ik_dense factor;
    double mean_residual;     /* of the diagonal that they leave unexplained */
    double mean_log_diagonal; /* of that residual plus the noise */
} ik_gp_pivots;

/* Adds pivots until they explain enough or there are `most`. Uses the system's scratch pool. */
ik_status ik_gp_choose_pivots(ik_gp_system *system, int64_t most, ik_gp_pivots *pivots);

/* `built` starts as zeros, and its pool is released even after a failure. */
ik_status ik_gp_build_low_rank(ik_gp_system *system, const ik_gp_pivots *pivots,
                               ik_gp_preconditioner *built);
ik_status ik_gp_build_sparse_inverse(ik_gp_system *system, ik_gp_preconditioner *built);

/* Keeps a preconditioner's diagonal positive where the noise is 0. */
static inline double ik_gp_least_diagonal(const ik_gp_system *system) {
    return 1e-12 * system->mean_variance;
}

#endif
