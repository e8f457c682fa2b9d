/* From a table's text to examples, once its columns are bound. */
#ifndef CLI_GP_DATA_LOADED_H
#define CLI_GP_DATA_LOADED_H

#include "gp/data/outcomes.h"

/* One table, as text. */
typedef struct loaded {
    table_file in;
    column_role *roles;
    bound_columns bound; /* the inputs, the outcomes, and last any key */
    int64_t modelled;    /* how many of those are not the key */
    ik_schema *key;      /* of --ordered-by, or none */
    bool *incomplete;    /* per row */
    outcome_kind target_kind;
} loaded;

void loaded_free(loaded *table);
int read_rows(loaded *table);

/* Every row keeps its place, and the incomplete ones are marked. */
int encode_rows(const dataset *data, loaded *table, examples *set);

/* Refuses a value such as -9999. With --missing the user has spoken, so it only warns. */
int look_for_markers(const dataset *data, const loaded *table, const examples *set);

int report_missing(const loaded *table, const examples *set);

#endif
