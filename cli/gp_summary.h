/* A model, described for people or as JSON. */
#ifndef CLI_GP_SUMMARY_H
#define CLI_GP_SUMMARY_H

#include "command.h"

/* The half-width of a 95% interval, in deviations. */
#define Z95 1.959963984540054

void print_summary(const ik_gp_summary *summary, const ik_schema *schema);

/* NULL if memory runs out. */
json_t *summary_json(const ik_gp_summary *summary, const ik_schema *schema);

#endif
