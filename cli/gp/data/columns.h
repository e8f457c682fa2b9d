/* Joins a table's columns to a schema's, and turns its rows into numbers. */
#ifndef CLI_GP_DATA_COLUMNS_H
#define CLI_GP_DATA_COLUMNS_H

#include "table_file.h"

typedef struct bound_column {
    int64_t source;       /* the table's column, or -1 if it is not needed */
    ik_column known;      /* what a fit learnt of it; its size is 0 before that */
    bool categorical;     /* whatever its cells look like */
    ik_notation notation; /* its size is 0 until it has been settled once */
} bound_column;

/* All zeros is empty. */
typedef struct bound_columns {
    int64_t count;
    bound_column *at;
    const ik_schema *inferred; /* the schema whose kinds these very rows decided, if any */
    bool allow_unseen;
    const char **cells; /* scratch */
} bound_columns;

/* Appends the table's column `source`. */
int bind_column(bound_columns *bound, int64_t source);

/* The same, as a column of a schema, which must outlive the binding. */
int bind_known(bound_columns *bound, int64_t source, const ik_schema *schema, int64_t index);

/* Appends the schema's columns, found by name; or by place, if the table has just those and no
 * header. With `input_used`, the table needs only the columns that it marks. */
int bind_schema(bound_columns *bound, const table_file *in, const ik_schema *schema,
                const int32_t *input_used);

/* Puts the cells of our column `index` in bound->cells. */
int gather_cells(bound_columns *bound, int64_t index, const table_file *in);

/* Gives each column the notation that the flags name, or else that it proves in the rows in use, or
 * else that ik_notation_settle allows. A later call settles only what is still unknown. */
int settle_notations(bound_columns *bound, const table_file *in);

/* Encodes the schema's columns, which are bound from `first` on. Missing cells give NaN, and
 * the values of a column that is not needed stay as they are. If `is_total` is given, it is set
 * instead of an error for a label such as Total where a number or a date belongs. */
int encode_row(const bound_columns *bound, int64_t first, const ik_schema *schema,
               const table_file *in, int64_t row, double *values, bool *is_total);

/* Refuses a variance, read from our column `index`, that is negative. */
int check_variance(const bound_columns *bound, int64_t index, const table_file *in, int64_t row,
                   double variance);

bool has_missing(const double *values, int64_t count);

void bound_columns_free(bound_columns *bound);

#endif
