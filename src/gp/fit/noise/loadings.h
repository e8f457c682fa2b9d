/* The covariance between outputs, as L L^T for the loadings L, with each output's noise and mean.
 */
#ifndef IK_GP_FIT_NOISE_LOADINGS_H
#define IK_GP_FIT_NOISE_LOADINGS_H

#include "gp/fit/problem.h"

typedef struct ik_gp_loadings {
    int64_t count;
    double *lower; /* L, row-major */
    double *noise_factor, *mean;
} ik_gp_loadings;

/* Moves them to the likelihood's maximum, under weak priors. The kernel ends in a linear factor on
 * the last `count` inputs, and `observed` holds each row's output. It inverts the whole matrix on
 * the host, so the rows must be few. */
ik_status ik_gp_climb_loadings(ik_gp_worker *host, const ik_gp_hyper *hyper, const ik_gp_data *rows,
                               ik_gp_loadings loadings);

#endif
