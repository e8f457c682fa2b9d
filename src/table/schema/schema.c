/* Building a schema and reading it back. */
#include "table/schema/schema.h"

#include <stdio.h>
#include <stdlib.h>

ik_status ik_schema_new(ik_schema **schema) {
    if (!schema)
        return IK_FAIL(IK_ERR_ARGUMENT, "schema is NULL");
    ik_pool pool = {0};
    *schema = NULL;
    IK_TRY(ik_pool_allocate(&pool, IK_HOST, 1, sizeof **schema, schema));
    **schema = (ik_schema){.pool = pool};
    return IK_OK;
}

void ik_schema_free(ik_schema *schema) {
    if (!schema)
        return;
    ik_pool pool = schema->pool; /* which holds the schema itself */
    ik_pool_release(&pool, IK_OK);
}

ik_status ik_copy_span(ik_pool *pool, ik_span text, const char **copy) {
    char *bytes;
    IK_TRY(IK_NEW(pool, bytes, text.end - text.start + 1));
    *(char *)mempcpy(bytes, text.start, (size_t)(text.end - text.start)) = '\0';
    *copy = bytes;
    return IK_OK;
}

static ik_status keep_text(ik_schema *schema, const char *what, const char *text, size_t longest,
                           const char **kept) {
    size_t length = text ? strlen(text) : 0;
    json_t *checked = length <= longest ? json_string(text) : NULL;
    json_decref(checked);
    if (!text || !checked)
        return IK_FAIL(IK_ERR_VALUE, "%s must be UTF-8 text of at most %zu bytes", what, longest);
    return ik_copy_span(&schema->pool, (ik_span){text, text + length}, kept);
}

int ik_compare_values(ik_span a, ik_span b) {
    int order = ik_compare_folded(a, b, IK_FOLD_CASE);
    return order ? order : ik_compare_folded(a, b, IK_FOLD_CODING);
}

static int by_bytes(const void *a, const void *b, void *values) {
    const ik_span *texts = values;
    return ik_compare_bytes(texts[*(const int64_t *)a], texts[*(const int64_t *)b]);
}

static int by_folding(const void *a, const void *b, void *values) {
    const ik_span *texts = values;
    return ik_compare_values(texts[*(const int64_t *)a], texts[*(const int64_t *)b]);
}

static ik_status keep_categories(ik_schema *schema, ik_schema_entry *entry, bool restored) {
    ik_column *column = &entry->column;
    int64_t count = column->category_count;
    size_t name_bytes = strlen(column->name) + 1; /* with the '=' of an input's name */
    size_t room = name_bytes < IK_SCHEMA_MAX_TEXT ? IK_SCHEMA_MAX_TEXT - name_bytes : 0;
    const char **kept;
    IK_TRY(ik_pool_allocate(&schema->pool, IK_HOST, count, sizeof(char *), &kept));
    IK_TRY(IK_NEW(&schema->pool, entry->values, count));
    IK_TRY(IK_NEW(&schema->pool, entry->by_bytes, count));
    IK_TRY(IK_NEW(&schema->pool, entry->by_folding, count));
    for (int64_t i = 0; i < count; i++) {
        IK_TRY(keep_text(schema, "a category", column->categories[i], room, &kept[i]));
        ik_span value = entry->values[i] = ik_trim(kept[i]);
        entry->by_bytes[i] = entry->by_folding[i] = i;
        if (restored ? !*kept[i] : value.start == value.end)
            return IK_FAIL(IK_ERR_VALUE, "the column '%.100s' has an empty category", column->name);
    }
    column->categories = kept;
    qsort_r(entry->by_bytes, (size_t)count, sizeof(int64_t), by_bytes, entry->values);
    qsort_r(entry->by_folding, (size_t)count, sizeof(int64_t), by_folding, entry->values);
    const int64_t *order = restored ? entry->by_bytes : entry->by_folding;
    for (int64_t i = 1; i < count; i++)
        if ((restored ? by_bytes : by_folding)(&order[i - 1], &order[i], entry->values) == 0)
            return IK_FAIL(IK_ERR_VALUE, "the column '%.100s' lists the category '%.*s' twice",
                           column->name, IK_SHOW(entry->values[order[i]]));
    return IK_OK;
}

static ik_status check_column(const ik_schema *schema, ik_column *column) {
    bool categorical = column->kind == IK_CELL_CATEGORY;
    if (column->kind < IK_CELL_NUMBER || column->kind > IK_CELL_CATEGORY ||
        column->date_order < IK_DATES_UNKNOWN || column->date_order > IK_DATES_YEAR_FIRST ||
        column->reading >> IK_READING_BITS || column->first_year < 0 ||
        column->first_year > IK_LAST_FIRST_YEAR)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "a column's kind, date order, reading or first year is out of range");
    if (categorical ? column->category_count < 1 || !column->categories
                    : column->category_count != 0)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "a column has categories if, and only if, that is its kind");
    column->first_input = schema->inputs;
    column->input_count = categorical ? column->category_count : 1;
    if (column->input_count > IK_SCHEMA_MAX_INPUTS - schema->inputs)
        return IK_FAIL(IK_ERR_SHAPE, "the columns and their categories pass the limit of %d inputs",
                       IK_SCHEMA_MAX_INPUTS);
    return IK_OK;
}

static ik_status add(ik_schema *schema, const ik_column *column, bool restored) {
    if (!schema || !column)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", schema ? "column" : "schema");
    ik_schema_entry entry = {.column.size = sizeof entry.column};
    ik_column *added = &entry.column;
    IK_TRY(ik_read_sized("column", column, added, sizeof *added));
    IK_TRY(check_column(schema, added));
    IK_TRY(keep_text(schema, "a column's name", added->name, IK_SCHEMA_MAX_TEXT, &added->name));
    if (added->unit)
        IK_TRY(keep_text(schema, "a unit", added->unit, IK_SCHEMA_MAX_TEXT, &added->unit));
    if (added->missing)
        IK_TRY(keep_text(schema, "the list of markers", added->missing, IK_SCHEMA_MAX_TEXT,
                         &added->missing));
    if (added->category_count)
        IK_TRY(keep_categories(schema, &entry, restored));
    else
        added->categories = NULL;
    if (schema->count == schema->capacity) {
        ik_schema_entry *larger;
        IK_TRY(IK_NEW(&schema->pool, larger, 2 * schema->capacity + 16));
        if (schema->count)
            memcpy(larger, schema->entries, (size_t)schema->count * sizeof *larger);
        schema->entries = larger;
        schema->capacity = 2 * schema->capacity + 16;
    }
    schema->entries[schema->count++] = entry;
    schema->inputs += added->input_count;
    return IK_OK;
}

ik_status ik_schema_add(ik_schema *schema, const ik_column *column) {
    return add(schema, column, false);
}

ik_status ik_schema_restore(ik_schema *schema, const ik_column *column) {
    return add(schema, column, true);
}

int64_t ik_schema_columns(const ik_schema *schema) {
    return schema ? schema->count : 0;
}

int64_t ik_schema_inputs(const ik_schema *schema) {
    return schema ? schema->inputs : 0;
}

ik_status ik_schema_column(const ik_schema *schema, int64_t index, ik_column *column) {
    if (index < 0 || index >= ik_schema_columns(schema))
        return IK_FAIL(IK_ERR_ARGUMENT, "the schema has no column %" PRId64, index);
    return ik_write_sized("column", column, &schema->entries[index].column, sizeof *column);
}

ik_status ik_schema_copy(const ik_schema *schema, ik_schema **copy) {
    IK_TRY(ik_schema_new(copy));
    for (int64_t i = 0; i < schema->count; i++)
        IK_TRY(ik_schema_restore(*copy, &schema->entries[i].column));
    return IK_OK;
}

ik_status ik_schema_of_numbers(const char *const *names, int64_t count, ik_schema **schema) {
    IK_TRY(ik_schema_new(schema));
    for (int64_t i = 0; i < count; i++)
        IK_TRY(ik_schema_add(*schema, &(ik_column){sizeof(ik_column), .name = names[i]}));
    return IK_OK;
}

bool ik_schema_is_plain(const ik_schema *schema) {
    for (int64_t i = 0; i < schema->count; i++) {
        const ik_column *column = &schema->entries[i].column;
        if (column->kind != IK_CELL_NUMBER || column->unit || column->reading || column->missing)
            return false;
    }
    return true;
}

void ik_schema_input_name(const ik_schema *schema, int64_t input,
                          char name[IK_SCHEMA_MAX_TEXT + 1]) {
    const ik_schema_entry *entry = schema->entries;
    while (input >= entry->column.first_input + entry->column.input_count)
        entry++;
    const ik_column *column = &entry->column;
    snprintf(name, IK_SCHEMA_MAX_TEXT + 1, "%s%s%s", column->name, column->categories ? "=" : "",
             column->categories ? column->categories[input - column->first_input] : "");
}
