/* The log marginal likelihood, by either solver. Parameters are the logarithms of the
 * hyperparameters. */
#ifndef IK_GP_FIT_LIKELIHOOD_H
#define IK_GP_FIT_LIKELIHOOD_H

#include "gp/fit/problem.h"

/* The caller supplies the arrays. `gradient` may be NULL, and `information` needs it. With a
 * gradient, a linear solver leaves `alpha` as it is. */
typedef struct ik_gp_evaluation {
    double *alpha;
    double *gradient;
    /* The average information (dA alpha)^T A^-1 (dA alpha) / 2. It stands in for the negative
     * Hessian at the cost of one more batch of solves, and is never indefinite. */
    double *information;

    /* Optional, and not for ranks or a mode: it takes over a Cholesky factor, in place of what it
     * held. The problem's rows must outlive it, or be replaced by a copy. */
    ik_gp_system *factor;

    double value, standard_error;
    int probes; /* behind the gradient; 0 if it is exact */
    ik_gp_solver solver;
    ik_gp_accuracy accuracy;
    bool missed_mode; /* Laplace's iteration did not converge */
} ik_gp_evaluation;

/* Every rank gets the same bits. With `may_sample` the gradient need only steer an optimiser. */
ik_status ik_gp_evaluate(const ik_gp_problem *problem, const ik_gp_hyper *hyper, bool may_sample,
                         ik_gp_evaluation *evaluation);

#endif
