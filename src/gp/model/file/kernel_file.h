/* The kernel's part of a model file. */
#ifndef IK_GP_MODEL_FILE_KERNEL_FILE_H
#define IK_GP_MODEL_FILE_KERNEL_FILE_H

#include "gp/model/model.h"
#include "io/safetensors.h"

/* NULL if memory runs out. */
json_t *ik_gp_kernel_to_json(const ik_gp_model *model);

/* Builds the model's hyperparameters, but for those of the array below. `text` may be NULL. */
ik_status ik_gp_kernel_from_json(ik_gp_model *model, json_t *kernel, const char *text,
                                 double noise);

/* The leading values that are stored as an array. */
ik_stored_array ik_gp_kernel_array(const ik_gp_hyper *hyper, double **values);

#endif
