/* The schema's insides, and its form in a model file. */
#ifndef IK_TABLE_SCHEMA_H
#define IK_TABLE_SCHEMA_H

#include "core/pool.h"
#include "table/cells/cells.h"

#include <jansson.h>

typedef struct ik_schema_entry {
    ik_column column;
    ik_span *sorted; /* the categories, in the order of ik_compare_values */
    int64_t *places; /* where each of those is among the column's */
} ik_schema_entry;

struct ik_schema {
    ik_pool pool;
    ik_schema_entry *entries;
    int64_t count, capacity, inputs;
};

/* Spellings that differ only in letter case come out next to each other. */
int ik_compare_values(ik_span a, ik_span b);

ik_status ik_read_notation(const ik_notation *given, ik_notation *notation);

/* On failure *copy may be set, and the caller frees it. Likewise for the two below. */
ik_status ik_schema_copy(const ik_schema *schema, ik_schema **copy);
ik_status ik_schema_of_numbers(const char *const *names, int64_t count, ik_schema **schema);
ik_status ik_schema_from_json(const json_t *columns, ik_schema **schema);

/* NULL if memory runs out. */
json_t *ik_schema_to_json(const ik_schema *schema);

/* Whether the inputs' names say all there is: every column is a number without a unit. */
bool ik_schema_is_plain(const ik_schema *schema);

/* A column's name, or for a category "name=value". */
void ik_schema_input_name(const ik_schema *schema, int64_t input,
                          char name[IK_SCHEMA_MAX_TEXT + 1]);

#endif
