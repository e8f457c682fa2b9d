/* Upper bounds on the posterior's variance, which conditioning on any linear summaries of the
 * targets gives. The nearest rows alone are tight for a rough function. For a smooth and noisy one
 * thousands of far rows help too, and a few hundred weighted sums over all rows stand for them. */
#ifndef IK_GP_MODEL_VARIANCE_BOUND_H
#define IK_GP_MODEL_VARIANCE_BOUND_H

#include "gp/fit/problem.h"

/* The sums U^T y, with U^T A U at most the identity. All zeros until they are first needed. */
typedef struct ik_gp_summaries {
    ik_pool pool;
    bool decided;
    int64_t count;       /* 0 where far rows would add nothing */
    double *weights;     /* U, row-major [n, count] */
    double *covariances; /* A U: between each row's target and the sums */
} ik_gp_summaries;

/* Frees them, on the devices too. They are made again when next needed. */
void ik_gp_forget_summaries(ik_gp_device_set *device_set, ik_gp_summaries *summaries);

/* out[m] for the points. With `summaries` NULL, from the nearest rows alone. Making the summaries
 * takes one pass over all pairs of rows, and their count depends on the problem alone. */
ik_status ik_gp_bound_variances(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                                ik_gp_summaries *summaries, const double *points, int64_t m,
                                double *out);

#endif
