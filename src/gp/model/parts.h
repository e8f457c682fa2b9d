/* The rows that each part of a model of several outputs takes. */
#ifndef IK_GP_MODEL_PARTS_H
#define IK_GP_MODEL_PARTS_H

#include "gp/model/model.h"

/* Refuses targets, as ik_gp_read_outputs gives them, that the model's outputs cannot take. */
ik_status ik_gp_check_outputs(const ik_gp_model *model, const ik_gp_data *whole, int64_t columns);

/* Part `index`'s inputs and targets, in the units that it takes them in; and for correlated outputs
 * the noise factors, and in `observed` each row's output. There may be no rows. */
ik_status ik_gp_part_rows(ik_pool *pool, const ik_gp_model *model, int64_t index,
                          const ik_gp_data *whole, ik_gp_data *part);

/* After a use of part `index`: frees its factor, unless that and as many as there are parts before
 * it take a small share of the memory. */
void ik_gp_trim_part(const ik_gp_model *model, int64_t index);

#endif
