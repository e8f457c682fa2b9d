/* Regressing each of some points on its own few rows: the pass behind Vecchia's approximation.
 *
 * With C the covariance of a point and its neighbours N, it finds the weights b = C_NN^-1 C_N,own
 * and the variance d that they leave. C is K + D, less V^T V where there is a low-rank basis V. A
 * neighbour that says nothing beyond the ones before it gets no weight.
 */
#ifndef IK_GP_KERNEL_REGRESSION_H
#define IK_GP_KERNEL_REGRESSION_H

#include "gp/kernel/kernel.h"
#include "runtime/pool.h"

/* Row-major host arrays. */
typedef struct ik_gp_points {
    const double *x;
    const double *diagonal; /* NULL for zeros */
    const double *basis;    /* [count, rank] */
} ik_gp_points;

typedef struct ik_gp_regression {
    const ik_gp_kernel *kernel;
    ik_gp_points rows, points;
    int64_t count, rank;
    int width;
    const int32_t *neighbours; /* [count, width], each list padded with -1 */

    /* Results, each optional. */
    double *weights; /* [count, width] */
    double *variances;
    double *sides; /* [count, width], which are multiplied by C_NN^-1 */

    /* With `gradient`: the derivatives of a sum of functions F(b, d), one for each point, by the
     * logarithm of each of the kernel's parameters and last by a number added to D. V stays fixed,
     * except that it scales with a tuned kernel's outputscale. Either `values` holds y, the points
     * are the rows, and F = log d + (y - b.y_N)^2 / d; or `by_variance` and `sides` hold dF/dd and
     * -dF/db. */
    double *gradient;
    double *sum; /* of F, with `values`; NaN unless each d exceeds `least_variance` */
    double least_variance;
    double *information; /* optional: Fisher's, of the conditional densities */
    const double *values, *by_variance;
} ik_gp_regression;

/* Runs on the CPU. No result depends on the threads, and a point's own depend on no other point. */
ik_status ik_gp_regress(const ik_queue *host, const ik_gp_regression *job);

#endif
