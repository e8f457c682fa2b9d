/* The parts of a model file that say what the targets are like. */
#ifndef IK_GP_MODEL_FILE_TARGET_FILE_H
#define IK_GP_MODEL_FILE_TARGET_FILE_H

#include "gp/model/model.h"
#include "io/safetensors.h"

/* Adds nothing for a plain target. Nonzero if memory runs out. */
int ik_gp_observation_to_json(const ik_gp_observation *how, json_t *description);
ik_status ik_gp_observation_from_json(json_t *description, ik_gp_observation *how);

/* The description of a model of several outputs, with an empty list of parts; or NULL. */
json_t *ik_gp_outputs_to_json(const ik_gp_model *model);
ik_status ik_gp_outputs_from_json(json_t *description, ik_gp_model *model);

enum { IK_GP_OUTPUT_ARRAYS = 4 };

/* Those of correlated outputs. */
void ik_gp_list_output_arrays(ik_gp_outputs *outputs, ik_stored_array *arrays);

/* Refuses a model that lacks what its likelihood needs, or whose parts do not suit it. */
ik_status ik_gp_check_targets_stored(const ik_gp_model *model);

#endif
