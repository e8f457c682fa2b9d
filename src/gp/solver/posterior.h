/* The exact posterior at new points, from any solver. A variance is never too small. */
#ifndef IK_GP_SOLVER_POSTERIOR_H
#define IK_GP_SOLVER_POSTERIOR_H

#include "gp/solver/system.h"

/* out[m]. `weights` may be NULL, or gets A^-1 K(rows, points), row-major. */
ik_status ik_gp_posterior_variances(ik_gp_system *system, const double *points, int64_t m,
                                    double *out, double *weights);

/* out[m, m]. */
ik_status ik_gp_posterior_covariance(ik_gp_system *system, const double *points, int64_t m,
                                     double *out);

#endif
