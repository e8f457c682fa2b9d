/* Climbing the improvement from several starts side by side, so that they share each solve. */
#ifndef IK_GP_MODEL_EXPERIMENT_ASCEND_H
#define IK_GP_MODEL_EXPERIMENT_ASCEND_H

#include "gp/model/experiment/improvement.h"

enum { IK_GP_STARTS = 8 };

/* Moves points[IK_GP_STARTS, dims] up within the region, and sets their values. */
ik_status ik_gp_ascend(ik_gp_improvement *improvement, double *points, double *values);

#endif
