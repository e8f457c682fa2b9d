/* Vecchia's approximation of A, with a low-rank part: A ~ V^T V + (U^T U)^-1.
 *
 * V is a basis of rank r, often 0. Each row is regressed on its neighbours in what V leaves of A,
 * and U has a row (-b, 1) / sqrt(d) for each. With Z = U V^T and M = I + Z^T Z, Woodbury's identity
 * gives the inverse U^T (I - Z M^-1 Z^T) U and the log determinant sum(log d) + log det M. With all
 * earlier rows as neighbours, that is A itself. Arrays are row-major and follow the ordering.
 * Those with many numbers for each row are on the graph's worker, and the others on the host.
 */
#ifndef IK_GP_SOLVER_VECCHIA_FACTOR_H
#define IK_GP_SOLVER_VECCHIA_FACTOR_H

#include "gp/solver/vecchia/basis.h"
#include "gp/solver/vecchia/links.h"
#include "gp/solver/vecchia/passes.h"
#include "gp/solver/vecchia/sparse.h"

typedef struct ik_gp_sparse_factor {
    double *diagonal; /* D */
    ik_gp_pivot_factor pivot_factor;
    double *basis; /* V^T */

    /* Found on first use: without a basis, neither derivatives nor predictions need them. */
    bool found;
    double *weights, *scales;   /* b, and 1 / sqrt(d) */
    const double *scales_there; /* the same, on the worker */
    double *whitened;           /* Z */
    ik_dense inner;             /* the Cholesky factor of M */
    double log_determinant;

    const double *fitted_to;          /* the right-hand side that these two are for, or NULL */
    double *coefficients, *remainder; /* c = M^-1 Z^T U b, and b - V^T c */
} ik_gp_sparse_factor;

/* The regressions of the rows on their neighbours, with no results asked for. */
ik_gp_regression ik_gp_rows_regression(const ik_gp_system *system);

/* Finds the factor, unless it is there. */
ik_status ik_gp_find_sparse_factor(ik_gp_system *system);

/* U, once the factor is found. */
ik_gp_sparse ik_gp_whitening(const ik_gp_system *system);

/* Lets a GPU multiply by U^T. */
ik_status ik_gp_prepare_transpose(const ik_gp_system *system);

/* Given t = U b, writes the coefficients c = M^-1 Z^T t, a column each, and replaces t by t - Z c.
 */
ik_status ik_gp_take_low_rank(const ik_gp_system *system, int64_t columns, double *t,
                              double *coefficients);

/* v = A^-1 v, with scratch of v's size in t and for the coefficients. */
ik_status ik_gp_apply_inverse(const ik_gp_system *system, int64_t columns, double *v, double *t,
                              double *coefficients);

ik_status ik_gp_vecchia_slopes(ik_gp_system *system, ik_gp_slopes *slopes);
ik_status ik_gp_vecchia_predict(ik_gp_system *system, const ik_gp_posterior *posterior);

#endif
