/* A model, described for people or as JSON. */
#ifndef CLI_GP_SUMMARY_H
#define CLI_GP_SUMMARY_H

#include "command.h"

void print_summary(const ik_gp_summary *summary, const ik_schema *schema);

/* NULL if memory runs out. */
json_t *summary_json(const ik_gp_summary *summary, const ik_schema *schema);

#endif
