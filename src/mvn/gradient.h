/* The gradients of weighted log densities, for plain batches and mixtures alike. */
#ifndef IK_MVN_GRADIENT_H
#define IK_MVN_GRADIENT_H

#include "mvn/reduction.h"

#define MVN_GRADIENT_VIEWS(job)                                                                 \
    MVN_VIEWS(&(job)->value, &(job)->loc, &(job)->factor, &(job)->upstream, &(job)->grad_value, \
              &(job)->grad_loc, &(job)->grad_factor, &(job)->grad_log_weight)

ik_status mvn_run_gradient(mvn_run *run, const mvn_gradient *job);

/* The gradients of an empty batch. */
ik_status mvn_zero_gradients(mvn_run *run, const ik_operand *gradients, int count);

#endif
