/* The gradients of weighted log densities, for plain batches and mixtures alike. */
#ifndef IK_MVN_GRADIENT_H
#define IK_MVN_GRADIENT_H

#include "mvn/run.h"

/* Each gradient may be absent, and is summed over the axes where its stride is zero. */
typedef struct mvn_gradient {
    mvn_batch batch;
    int chunk_axis; /* the axis to cut so that the workspace stays small, or MVN_NO_AXIS */
    mvn_view value, loc, factor, upstream;
    mvn_view grad_value, grad_loc, grad_factor;
    /* For a mixture, whose components are the last axis. */
    const void *log_weights;
    mvn_view grad_log_weight;
} mvn_gradient;

#define MVN_GRADIENT_VIEWS(job)                                                                 \
    MVN_VIEWS(&(job)->value, &(job)->loc, &(job)->factor, &(job)->upstream, &(job)->grad_value, \
              &(job)->grad_loc, &(job)->grad_factor, &(job)->grad_log_weight)

ik_status mvn_run_gradient(mvn_run *run, const mvn_gradient *job);

/* The gradients of an empty batch. */
ik_status mvn_zero_gradients(mvn_run *run, const ik_operand *gradients, int count);

#endif
