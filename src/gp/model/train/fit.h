/* Fitting one target. */
#ifndef IK_GP_MODEL_TRAIN_FIT_H
#define IK_GP_MODEL_TRAIN_FIT_H

#include "gp/model/train/training.h"

/* Fills a new model, which has its `how`. */
ik_status ik_gp_fit_one(ik_gp_model *model, const ik_gp_options *options, ik_group *group,
                        const ik_tensor *x, const ik_tensor *y, const ik_tensor *noise_variance);

/* Gives the model the schema and the names in the options. */
ik_status ik_gp_keep_names(ik_gp_model *model, const ik_gp_options *options);

#endif
