/* The fits that take several passes. Each starts from an open training, and ends with a pass on
 * all rows. */
#ifndef IK_GP_MODEL_TRAIN_PASSES_H
#define IK_GP_MODEL_TRAIN_PASSES_H

#include "gp/model/train/training.h"

/* Sets the data's `y` from what was observed, and the model's scaling of it. */
void ik_gp_scale_targets(ik_gp_model *model, double raw_mean, ik_gp_data *data);

ik_status ik_gp_train_box_cox(ik_gp_training *training);
ik_status ik_gp_train_student(ik_gp_training *training);

/* `x` holds the inputs as given, on the host. It goes on from a draft pass. */
ik_status ik_gp_train_noise_model(ik_gp_training *training, const ik_tensor *x);

/* Sets the stretch of a class's model or the limits of a count's moments, once that is finished. */
ik_status ik_gp_calibrate(ik_gp_model *model);

#endif
