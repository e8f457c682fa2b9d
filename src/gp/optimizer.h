/* Maximising the likelihood over the hyperparameters. */
#ifndef IK_GP_OPTIMIZER_H
#define IK_GP_OPTIMIZER_H

#include "gp/likelihood.h"

/* The least noise, as a share of the target's mean square. */
#define IK_GP_NOISE_FLOOR 1e-6

typedef struct ik_gp_optimum {
    ik_gp_evaluation evaluation; /* the caller supplies `alpha` */
    bool converged, noise_at_floor;
} ik_gp_optimum;

/* Moves `hyper` from the values that the options give, or from a start of its own, to the optimum.
 * `spreads` holds each input's deviation, which sets the scale of starts and bounds. */
ik_status ik_gp_optimize(const ik_gp_problem *problem, const ik_gp_options *options,
                         const double *spreads, ik_gp_hyper *hyper, ik_gp_optimum *optimum);

#endif
