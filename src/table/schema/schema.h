/* The schema's insides, and its form in a model file. */
#ifndef IK_TABLE_SCHEMA_H
#define IK_TABLE_SCHEMA_H

#include "runtime/pool.h"
#include "table/cells/cells.h"

#include <jansson.h>

typedef struct ik_schema_entry {
    ik_column column;
    ik_span *values; /* the categories, trimmed */
    /* Their places, in the order of their bytes and in that of ik_compare_values. */
    int64_t *by_bytes, *by_folding;
} ik_schema_entry;

struct ik_schema {
    ik_pool pool;
    ik_schema_entry *entries;
    int64_t count, capacity, inputs;
};

/* Spellings that differ only in letter case come out next to each other. */
int ik_compare_values(ik_span a, ik_span b);

static inline int ik_compare_bytes(ik_span a, ik_span b) {
    int longer = ik_span_length(a) - ik_span_length(b);
    return longer ? longer : memcmp(a.start, b.start, (size_t)(a.end - a.start));
}

ik_status ik_copy_span(ik_pool *pool, ik_span text, const char **copy);

enum {
    IK_READING_MARKS = IK_READING_POINT | IK_READING_COMMA,
    IK_READING_TIMES = IK_READING_HOURS | IK_READING_MINUTES,
    IK_READING_BITS = 9,
    IK_LAST_FIRST_YEAR = 9900
};

ik_status ik_read_notation(const ik_notation *given, ik_notation *notation);
ik_status ik_check_cells(const char *const *cells, int64_t count);

/* Sets the column's categories, which live in `pool`. */
ik_status ik_list_categories(ik_pool *pool, const char *const *cells, int64_t count,
                             ik_inference how, ik_column *column);

/* Such as None, Na or Nat, which mark a missing cell only among numbers and dates. */
bool ik_is_value_among_words(ik_span text);

/* As ik_schema_add, but categories need only differ in their bytes, as those of a model file do
 * under any release of Unicode. */
ik_status ik_schema_restore(ik_schema *schema, const ik_column *column);

/* On failure *copy may be set, and the caller frees it. Likewise for the two below. */
ik_status ik_schema_copy(const ik_schema *schema, ik_schema **copy);
ik_status ik_schema_of_numbers(const char *const *names, int64_t count, ik_schema **schema);
ik_status ik_schema_from_json(const json_t *columns, ik_schema **schema);

/* NULL if memory runs out. */
json_t *ik_schema_to_json(const ik_schema *schema);

/* Whether the inputs' names say all there is: every column is a number, and no more is known. */
bool ik_schema_is_plain(const ik_schema *schema);

/* A column's name, or for a category "name=value". */
void ik_schema_input_name(const ik_schema *schema, int64_t input,
                          char name[IK_SCHEMA_MAX_TEXT + 1]);

#endif
