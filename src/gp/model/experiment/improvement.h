/* The logarithm of expected improvement (Ament and others, 2023). Unlike the improvement itself, it
 * keeps a slope where that underflows. */
#ifndef IK_GP_MODEL_EXPERIMENT_IMPROVEMENT_H
#define IK_GP_MODEL_EXPERIMENT_IMPROVEMENT_H

#include "gp/model/experiment/region.h"

typedef struct ik_gp_improvement {
    const ik_gp_region *region;
    ik_gp_model *model;
    ik_gp_system *system; /* the model's own, or `grown` */
    ik_gp_system grown;
    double sign, best; /* the least of sign times the mean */

    /* The problem's rows, and then the points that are taken to come out at their means. */
    double *x, *y, *diagonal, *alpha;
    int64_t rows;
} ik_gp_improvement;

/* With room for `assumed` points. Close `grown` even after a failure. */
ik_status ik_gp_improvement_open(ik_pool *pool, const ik_gp_region *region, ik_gp_model *model,
                                 bool maximize, int64_t assumed, ik_gp_improvement *improvement);

/* Sign times the function's mean at a row. */
double ik_gp_row_value(const ik_gp_improvement *improvement, int64_t row);

/* Adds points as measured, without noise. That leaves the mean as it is, and lowers the variance.
 */
ik_status ik_gp_assume_measured(ik_gp_improvement *improvement, const double *points,
                                int64_t count);

/* values[count], and gradients[count, dims] unless that is NULL, for at most IK_GP_BATCH points
 * then. An assumed point has minus infinity. */
ik_status ik_gp_log_improvement(ik_gp_improvement *improvement, const double *points, int64_t count,
                                double *values, double *gradients);

#endif
