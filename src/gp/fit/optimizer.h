/* Maximising the likelihood over the hyperparameters. */
#ifndef IK_GP_FIT_OPTIMIZER_H
#define IK_GP_FIT_OPTIMIZER_H

#include "gp/fit/likelihood.h"
#include "gp/fit/progress.h"
#include "gp/fit/space.h"

typedef struct ik_gp_optimum {
    ik_gp_evaluation evaluation; /* the caller supplies `alpha` */
    bool converged, noise_at_floor;
} ik_gp_optimum;

/* Moves `hyper` to the optimum within the space, under the tracker's options. */
ik_status ik_gp_optimize(const ik_gp_problem *problem, ik_gp_tracker *tracker,
                         const ik_gp_space *space, ik_gp_hyper *hyper, ik_gp_optimum *optimum);

#endif
