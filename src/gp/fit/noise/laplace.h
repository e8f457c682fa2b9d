/* Laplace's approximation, for counts and for two classes (Rasmussen and Williams, chapter 3).
 *
 * About a function f, the log likelihood is that of Gaussian targets z = f + g / W with the known
 * noise 1 / W, where g is its slope and W its curvature. So Newton's steps to the mode only change
 * the system's diagonal, and the model at the mode is a regression on z. The fitted noise is part
 * of f: it is the counts' overdispersion.
 */
#ifndef IK_GP_FIT_NOISE_LAPLACE_H
#define IK_GP_FIT_NOISE_LAPLACE_H

#include "gp/fit/problem.h"

typedef struct ik_gp_laplace {
    ik_gp_problem regression; /* on z */
    double correction;        /* the log marginal likelihood less the regression's, without 2 pi */
    bool converged;
} ik_gp_laplace;

/* Moves the problem's mode to that of these hyperparameters, and opens the regression's system.
 * Close that even after a failure. A `rough` mode serves only to steer an optimiser. */
ik_status ik_gp_find_mode(ik_pool *pool, const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                          ik_gp_solver solver, bool rough, ik_gp_laplace *laplace,
                          ik_gp_system *system);

/* z and 1 / W, about the row's mode. */
void ik_gp_linearize(const ik_gp_data *data, int64_t row, double *target, double *noise);

/* The mode moves with the hyperparameters, and the determinant with it. Turns the diagonal of A^-1
 * into the v for which that adds v^T A^-1 dA alpha to a derivative. */
void ik_gp_pull_of_mode(const ik_gp_data *data, double *inverse_diagonal);

/* A start for the row's mode. */
double ik_gp_guess_mode(const ik_gp_data *data, int64_t row);

/* What the function's value f leaves of the row's target, on a scale of about 1. */
double ik_gp_link_residual(const ik_gp_data *data, int64_t row, double f);

#endif
