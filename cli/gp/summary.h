/* A model, described for people or as JSON. */
#ifndef CLI_GP_SUMMARY_H
#define CLI_GP_SUMMARY_H

#include "command.h"

ik_gp_summary summary_of(const ik_gp_model *model);

/* What the log transform would gain for each row; 0 unless that is clear, or on a failure. */
double log_transform_gain(ik_gp_model *model);

void print_summary(ik_gp_model *model);

/* NULL if memory runs out. */
json_t *summary_json(ik_gp_model *model);

#endif
