/* Outputs that share one kernel, times a covariance between them: the intrinsic model of
 * coregionalisation. Each has a mean and a noise of its own. */
#ifndef IK_GP_MODEL_TRAIN_CORRELATED_H
#define IK_GP_MODEL_TRAIN_CORRELATED_H

#include "gp/model/train/training.h"

/* Completes a model that has its outputs' names. */
ik_status ik_gp_fit_correlated(ik_gp_model *model, ik_gp_stage *stage, const ik_gp_data *rows);

#endif
