/* The optimiser's quadratic model: gain(s) = g.s - s.B s / 2, for a positive semidefinite B. */
#ifndef IK_GP_FIT_CLIMB_ASCENT_H
#define IK_GP_FIT_CLIMB_ASCENT_H

#include "primitives/dense.h"
#include "runtime/pool.h"

typedef struct ik_ascent {
    int64_t size;
    double *curvature; /* B */
    ik_dense_engine *host;
    double *matrix, *vector;
    bool *pinned;
} ik_ascent;

ik_status ik_ascent_open(ik_pool *pool, ik_dense_engine *host, int64_t size, ik_ascent *model);

/* A step that keeps `at` within the bounds, with no entry beyond `radius`, and its promised gain.
 */
ik_status ik_ascent_step(const ik_ascent *model, const double *at, const double *gradient,
                         const double *lower, const double *upper, double radius, double *step,
                         double *gain);

/* A BFGS update by the fall in the gradient over a step, damped to keep B positive. */
void ik_ascent_learn(const ik_ascent *model, const double *step, const double *fall);

#endif
