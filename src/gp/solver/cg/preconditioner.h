/* Preconditioners: matrices P near A that are cheap to invert, to sample from and to take the
 * determinant of. Which one is built, and of what rank, never depends on the devices. */
#ifndef IK_GP_SOLVER_CG_PRECONDITIONER_H
#define IK_GP_SOLVER_CG_PRECONDITIONER_H

#include "gp/solver/pivots.h"

/* P = D^1/2 (I + U^T U) D^1/2: a pivoted Cholesky factor of K, plus what it leaves on the
 * diagonal. It suits smooth kernels and much noise. */
typedef struct ik_gp_low_rank {
    double *inverse_root; /* D^-1/2 */
    const double *scales; /* the same, on the first device */
    ik_dense *bases;      /* per worker: U's columns for its rows, on its device */
    ik_dense inner;       /* the Cholesky factor of I + U U^T */
    double *coefficients; /* scratch: rank by IK_GP_BATCH per worker */
} ik_gp_low_rank;

/* P is Vecchia's approximation, whose inverse is sparse. It suits short length scales and little
 * noise, where no affordable rank helps alone. */
typedef struct ik_gp_sparse_inverse {
    ik_gp_system *system;
    double *coefficients; /* scratch: a batch of the basis's columns */
    /* On the device of that system's graph. */
    const int32_t *rows, *places;
    double *ordered, *whitened; /* scratch: batches */
} ik_gp_sparse_inverse;

typedef struct ik_gp_preconditioner ik_gp_preconditioner;

struct ik_gp_preconditioner {
    ik_pool pool;
    double log_determinant;
    int64_t rank;
    /* z = P^-1 r, on the first device. */
    ik_status (*apply)(ik_gp_system *system, const ik_gp_preconditioner *self, const double *r,
                       int columns, double *z);
    /* IK_GP_BATCH columns on the host with covariance P, from a word of signs per row and per rank.
     */
    ik_status (*sample)(ik_gp_system *system, const ik_gp_preconditioner *self,
                        const uint32_t *signs, double *z);
    ik_gp_low_rank low_rank;
    ik_gp_sparse_inverse sparse;
};

/* `built` starts as zeros, and is released even after a failure. A sparse inverse that is
 * singular gets an infinite log determinant. */
ik_status ik_gp_build_low_rank(ik_gp_system *system, const ik_gp_pivots *pivots,
                               ik_gp_preconditioner *built);
ik_status ik_gp_build_sparse_inverse(ik_gp_system *system, ik_gp_preconditioner *built);
ik_status ik_gp_release_preconditioner(ik_gp_preconditioner *preconditioner, ik_status status);

#endif
