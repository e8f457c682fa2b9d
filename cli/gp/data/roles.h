/* Which of a training table's columns are the inputs, the target and the noise. */
#ifndef CLI_GP_DATA_ROLES_H
#define CLI_GP_DATA_ROLES_H

#include "gp/data/columns.h"

typedef struct dataset_flags {
    const char *data, *target, *ignore, *categorical, *noise_column, *test, *holdout, *inputs,
        *ordered_by, *unknown, *transform, *likelihood;
    table_flags table;
} dataset_flags;

typedef enum column_role {
    ROLE_INPUT,
    ROLE_CATEGORICAL,
    ROLE_IGNORED,
    ROLE_TARGET,
    ROLE_NOISE
} column_role;

/* Sets roles[in->info.columns] from the flags alone, so that a mistake shows before a long read.
 * Each of ranks[in->info.columns] becomes the column's place among the inputs or the targets, or
 * some number in that order. */
int assign_roles(const table_file *in, const dataset_flags *flags, column_role *roles,
                 int64_t *ranks);

bool has_values(const table_file *in, int64_t column);

/* Leaves out an index column and empty ones. Binds the inputs, then the targets, then any noise. */
int bind_roles(const table_file *in, column_role *roles, int64_t *ranks, bound_columns *bound);

#endif
