/* What a fit on some rows leaves of others' targets. */
#ifndef IK_GP_FIT_SEARCH_RESIDUALS_H
#define IK_GP_FIT_SEARCH_RESIDUALS_H

#include "gp/fit/space.h"

typedef struct ik_gp_missed_scale {
    int count;              /* of inputs; 0 where nothing is missed */
    int64_t indices[2];     /* of their length scales */
    double lengthscales[2]; /* logarithms */
} ik_gp_missed_scale;

/* Looks along each input, and each pair, for like residuals over a distance well below the length
 * scale. That finds one input among many, where a climb has no gradient to follow. The fit is on
 * `trained`, and the residuals are those of `all`. `long_only` passes over inputs whose length
 * scale is below their deviation. */
ik_status ik_gp_find_missed_scale(const ik_gp_space *space, const ik_gp_problem *trained,
                                  const ik_gp_data *all, bool long_only,
                                  ik_gp_missed_scale *missed);

/* The root mean square error of the last fifth of the rows along an input, from the others. */
ik_status ik_gp_forecast_error(const ik_gp_problem *problem, const ik_gp_hyper *hyper,
                               int64_t column, double *error);

#endif
