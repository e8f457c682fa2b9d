/* A schema in a model file; docs/model-file.md describes it. */
#include "table/schema/schema.h"

enum { CHOICES = 4 };

static const char *const kind_names[CHOICES] = {"number", "date", "time", "category"};
static const char *const order_names[CHOICES] = {NULL, "day-first", "month-first", "year-first"};

/* In the order of ik_reading's bits. */
static const char *const reading_names[IK_READING_BITS] = {
    "decimal-point", "decimal-comma", "whole",         "thousands", "unit-needed",
    "grades",        "hours-first",   "minutes-first", "two-fields"};

/* Returns -1 if memory runs out. A NULL text is left out. */
static int set_text(json_t *object, const char *key, const char *text) {
    return text ? json_object_set_new(object, key, json_string(text)) : 0;
}

/* The same for a list. An empty one is left out. */
static int set_texts(json_t *object, const char *key, const char *const *texts, int64_t count) {
    int failed = count ? json_object_set_new(object, key, json_array()) : 0;
    for (int64_t i = 0; i < count; i++)
        failed |= json_array_append_new(json_object_get(object, key), json_string(texts[i]));
    return failed;
}

static json_t *column_to_json(const ik_column *column) {
    const char *reading[IK_READING_BITS];
    int64_t facts = 0;
    for (int bit = 0; bit < IK_READING_BITS; bit++)
        if (column->reading >> bit & 1)
            reading[facts++] = reading_names[bit];
    json_t *object =
        json_pack("{s:s, s:s}", "name", column->name, "kind", kind_names[column->kind]);
    int failed = set_text(object, "unit", column->unit);
    failed |= set_text(object, "date_order", order_names[column->date_order]);
    failed |= set_texts(object, "categories", column->categories, column->category_count);
    failed |= set_texts(object, "reading", reading, facts);
    failed |= set_text(object, "missing", column->missing);
    if (column->first_year)
        failed |= json_object_set_new(object, "first_year", json_integer(column->first_year));
    if (!failed)
        return object;
    json_decref(object);
    return NULL;
}

json_t *ik_schema_to_json(const ik_schema *schema) {
    json_t *columns = json_array();
    for (int64_t i = 0; i < schema->count; i++)
        if (json_array_append_new(columns, column_to_json(&schema->entries[i].column)) != 0) {
            json_decref(columns);
            return NULL;
        }
    return columns;
}

/* -1 for a name that is not listed. */
static int32_t place_of(const char *const *names, int32_t count, const char *name) {
    for (int32_t i = 0; i < count; i++)
        if (names[i] && name ? strcmp(names[i], name) == 0 : names[i] == name)
            return i;
    return -1;
}

static ik_status add_from_json(ik_pool *scratch, json_t *object, ik_schema *schema) {
    ik_column column = {.size = sizeof column};
    const char *kind = NULL, *order = NULL, **texts;
    json_t *categories = NULL, *reading = NULL;
    if (json_unpack(object, "{s:s, s:s, s?s, s?s, s?o, s?o, s?s, s?i}", "name", &column.name,
                    "kind", &kind, "unit", &column.unit, "date_order", &order, "categories",
                    &categories, "reading", &reading, "missing", &column.missing, "first_year",
                    &column.first_year) != 0)
        return IK_FAIL(IK_ERR_VALUE, "a column's description is malformed");
    column.kind = place_of(kind_names, CHOICES, kind);
    column.date_order = place_of(order_names, CHOICES, order);
    for (size_t i = 0; i < json_array_size(reading); i++) {
        int32_t bit =
            place_of(reading_names, IK_READING_BITS, json_string_value(json_array_get(reading, i)));
        if (bit < 0)
            return IK_FAIL(IK_ERR_VALUE, "a column's reading is unknown");
        column.reading |= 1 << bit;
    }
    column.category_count = (int64_t)json_array_size(categories);
    IK_TRY(ik_pool_allocate(scratch, IK_HOST, column.category_count, sizeof(char *), &texts));
    for (int64_t i = 0; i < column.category_count; i++)
        texts[i] = json_string_value(json_array_get(categories, (size_t)i));
    column.categories = texts;
    return ik_schema_restore(schema, &column);
}

ik_status ik_schema_from_json(const json_t *columns, ik_schema **schema) {
    IK_TRY(ik_schema_new(schema));
    for (size_t i = 0; i < json_array_size(columns); i++) {
        ik_pool scratch = {0};
        IK_TRY(ik_pool_release(&scratch,
                               add_from_json(&scratch, json_array_get(columns, i), *schema)));
    }
    return IK_OK;
}
