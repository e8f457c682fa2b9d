/* Numbers from chosen columns of delimited text. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include "records.h"

/* Row-major. All zeros is empty. */
typedef struct table {
    int64_t *sources; /* the file's column behind each of ours */
    int64_t columns, rows, capacity;
    double *values;
} table;

/* A name that is absent, or that two columns have, is an error. */
int find_column(const records *in, const char *name, int64_t *column);

/* Adds the file's column of this name, before any row is added. */
int table_choose(table *numbers, const records *in, const char *name);

/* Adds the current record. A cell that is not a finite number is an error. */
int table_add_row(table *numbers, const records *in);

/* Adds all records that are left; none is an error. */
int table_read_all(table *numbers, records *in);

/* Whether a cell is a finite decimal number. */
bool parse_cell(const char *cell, double *value);

/* A view of `count` columns from `first` on. */
ik_tensor table_view(const table *numbers, int64_t first, int64_t count);

void table_free(table *numbers);

#endif
