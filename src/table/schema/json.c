/* A schema in a model file; docs/model-file.md describes it. */
#include "table/schema/schema.h"

enum { CHOICES = 4 };

static const char *const kind_names[CHOICES] = {"number", "date", "time", "category"};
static const char *const order_names[CHOICES] = {NULL, "day-first", "month-first", "year-first"};

static json_t *column_to_json(const ik_column *column) {
    json_t *categories = column->categories ? json_array() : NULL;
    int failed = 0;
    for (int64_t i = 0; column->categories && i < column->category_count; i++)
        failed |= json_array_append_new(categories, json_string(column->categories[i]));
    json_t *object = json_pack("{s:s, s:s, s:s*, s:s*, s:o*}", "name", column->name, "kind",
                               kind_names[column->kind], "unit", column->unit, "date_order",
                               order_names[column->date_order], "categories", categories);
    size_t keys = 2 + !!column->unit + !!column->date_order + !!column->categories;
    if (!failed && json_object_size(object) == keys)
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
static int32_t place_of(const char *const names[CHOICES], const char *name) {
    for (int32_t i = 0; i < CHOICES; i++)
        if (names[i] && name ? strcmp(names[i], name) == 0 : names[i] == name)
            return i;
    return -1;
}

static ik_status add_from_json(ik_pool *scratch, json_t *object, ik_schema *schema) {
    ik_column column = {.size = sizeof column};
    const char *kind = NULL, *order = NULL, **texts;
    json_t *categories = NULL;
    if (json_unpack(object, "{s:s, s:s, s?s, s?s, s?o}", "name", &column.name, "kind", &kind,
                    "unit", &column.unit, "date_order", &order, "categories", &categories) != 0)
        return IK_FAIL(IK_ERR_VALUE, "a column's description is malformed");
    column.kind = place_of(kind_names, kind);
    column.date_order = place_of(order_names, order);
    column.category_count = (int64_t)json_array_size(categories);
    IK_TRY(ik_pool_allocate(scratch, IK_HOST, column.category_count, sizeof(char *), &texts));
    for (int64_t i = 0; i < column.category_count; i++)
        texts[i] = json_string_value(json_array_get(categories, (size_t)i));
    column.categories = texts;
    return ik_schema_add(schema, &column);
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
