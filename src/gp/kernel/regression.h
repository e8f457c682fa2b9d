/* Regressing each of some points on its own few rows: the pass behind Vecchia's approximation.
 *
 * With C the covariance of a point and its neighbours N, it finds the weights b = C_NN^-1 C_N,own
 * and the variance d that they leave. C is K + D, less V^T V where there is a low-rank basis V. A
 * neighbour that says nothing beyond the ones before it gets no weight.
 */
#ifndef IK_GP_KERNEL_REGRESSION_H
#define IK_GP_KERNEL_REGRESSION_H

#include "gp/kernel/backend.h"

IK_BEGIN_C

/* Row-major arrays. */
typedef struct ik_gp_points {
    const double *x;
    const double *diagonal; /* NULL for zeros */
    const double *basis;    /* [count, rank] */
    const double *values;   /* optional: y */
} ik_gp_points;

/* All memory is the device's, except the kernel. */
typedef struct ik_gp_regression {
    const ik_gp_kernel *kernel;
    ik_gp_points rows, points;
    int64_t count, rank;
    int width;
    const int32_t *neighbours; /* [count, width], each list padded with -1 */
    double jitter;             /* the share of a neighbour's prior variance that joins its noise */

    /* Results, each optional. */
    double *weights; /* [count, width] */
    double *variances;
    double *sides; /* [count, width], which are multiplied by C_NN^-1 */

    /* To `sums` it adds a sum of functions F(b, d), one for each point; then its derivatives, by
     * the logarithm of each of the kernel's parameters and last by a number added to D; then, with
     * `information`, the lower triangle of the conditional densities' Fisher information. V stays
     * fixed, except that it scales with a tuned kernel's outputscale. Either there are values, and
     * F = log d + (y - b.y_N)^2 / d, or NaN unless d exceeds `least_variance`; or `by_variance` and
     * `sides` hold dF/dd and -dF/db, and F counts as 0. */
    double *sums;
    bool information;
    double least_variance;
    const double *by_variance;
} ik_gp_regression;

/* A neighbour's pivot below this share of its variance is rounding. */
#define IK_GP_LEAST_PIVOT 1e-14

/* How many derivatives the job takes. */
static inline int64_t ik_gp_regression_parameters(const ik_gp_regression *job) {
    return job->sums ? job->kernel->expression->parameter_count + 1 : 0;
}

static inline int64_t ik_gp_regression_sums(const ik_gp_regression *job) {
    int64_t p = ik_gp_regression_parameters(job);
    return job->sums ? 1 + p + (job->information ? p * (p + 1) / 2 : 0) : 0;
}

/* A routine. No result depends on the threads, and a point's own depend on no other point. */
ik_status ik_gp_regress(const ik_queue *queue, const void *job, size_t *used);

extern const ik_gp_routine ik_gp_regress_gpu;

IK_END_C
#endif
