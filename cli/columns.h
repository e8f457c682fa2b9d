/* Joins a table's columns to a schema's, and turns its rows into numbers. */
#ifndef CLI_COLUMNS_H
#define CLI_COLUMNS_H

#include "records.h"

/* All zeros is empty. */
typedef struct bound_columns {
    int64_t count;
    int64_t *sources; /* the table's column behind each of ours, or -1 if it is not needed */
    ik_notation *notations;
    const ik_schema *inferred; /* the schema whose kinds these very rows decided, if any */
    bool allow_unseen;
} bound_columns;

/* Appends the table's column `source`. */
int bind_column(bound_columns *bound, int64_t source);

/* Appends the schema's columns, found by name; or by place, if the table has just those and no
 * header. With `input_used`, the table needs only the columns that it marks. */
int bind_schema(bound_columns *bound, const records *in, const ik_schema *schema,
                const int32_t *input_used);

/* Gives each column the notation that the flags name, or else that it proves in these rows, or else
 * that the others agree on. */
int settle_notations(bound_columns *bound, const records *in, const grid *rows);

/* Encodes the schema's columns, which are bound from `first` on. Missing cells give NaN, and
 * the values of a column that is not needed stay as they are. */
int encode_row(const bound_columns *bound, int64_t first, const ik_schema *schema,
               const records *in, const grid *rows, int64_t row, double *values);

/* Refuses a variance, read from our column `index`, that is negative. */
int check_variance(const bound_columns *bound, int64_t index, const records *in, const grid *rows,
                   int64_t row, double variance);

bool has_missing(const double *values, int64_t count);

void bound_columns_free(bound_columns *bound);

#endif
