/* Preconditioned conjugate gradients on a batch of right-hand sides. */
#ifndef IK_GP_SOLVER_CG_CG_H
#define IK_GP_SOLVER_CG_CG_H

#include "gp/solver/cg/preconditioner.h"
#include "gp/solver/cg/product.h"

typedef struct ik_gp_cg {
    ik_gp_preconditioner preconditioner;
    bool precise; /* products in float64: float32 is, or was found, too coarse */
    ik_gp_product product;
    double *direction, *image;       /* batches on the first device */
    double *b, *x, *residual;        /* the same, or the caller's own if that device is the CPU */
    double (*steps)[2][IK_GP_BATCH]; /* each iteration's step lengths and their ratios */
} ik_gp_cg;

/* Its arrays are on the host. */
typedef struct ik_gp_cg_batch {
    int columns;
    const double *b;
    double tol;
    bool rough;      /* skip the check of the true residual, and leave the accuracy unrecorded */
    bool quadrature; /* also estimate log_forms */
    bool wants_residual; /* which is otherwise only room to work in */

    double *x, *residual;
    double squares[IK_GP_BATCH]; /* b^T A^-1 b, or a little less */
    double *preconditioned_b;    /* optional: P^-1 b */
    double sizes[IK_GP_BATCH];   /* b^T P^-1 b */
    double errors[IK_GP_BATCH];  /* r^T P^-1 r, which estimates the error of b^T A^-1 b */
    /* With c = P^-1/2 b: c^T log(P^-1/2 A P^-1/2) c, and a bound on its bias. */
    double log_forms[IK_GP_BATCH], log_form_errors[IK_GP_BATCH];
} ik_gp_cg_batch;

ik_status ik_gp_cg_open(ik_gp_system *system);
void ik_gp_cg_close(ik_gp_system *system);

/* Solves A x = b until each column's true residual is below tol, both in the plain norm and in
 * P^-1's, or until it stops improving. Records the outcome in system->accuracy. */
ik_status ik_gp_cg_solve(ik_gp_system *system, ik_gp_cg_batch *solve);

#endif
