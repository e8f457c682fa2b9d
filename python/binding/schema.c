/* schema.h. A notation goes in as keyword arguments, and comes out as a dict. */
#include "binding.h"

#define CELLS(index) c->at[index].p, c->at[index].count

/* clang-format off */
#define F(name) FIELD(ik_notation, name)
static const field notation_fields[] = {
    F(decimal_mark), F(date_order), F(allow_unseen), F(time_form), F(first_year), {0}};
#undef F
#define F(name) FIELD(ik_column, name)
static const field column_fields[] = {
    F(name), F(kind), F(unit), F(category_count), F(first_input), F(input_count), F(reading),
    F(missing), LIST(ik_column, categories, category_count), {0}};
/* clang-format on */

FUNCTION(notation_infer, "*s") {
    ik_notation notation = {sizeof notation, .decimal_mark = IK_DECIMAL_UNKNOWN};
    bool ok = WITHOUT_GIL(c, ik_notation_infer(CELLS(0), &notation));
    return ok ? fields_to_dict(notation_fields, &notation) : NULL;
}

/* Takes the cells, a schema or None, the column's index in that, and the others' decimal mark.
 * A frame's text is read as that of its comma-separated export would be. */
FUNCTION(notation_settle, "*sSli") {
    READ_OPTIONS(ik_notation, notation_fields);
    ik_column storage = {sizeof storage}, *column = c->at[1].p ? &storage : NULL;
    bool ok = (!column || succeeded(ik_schema_column(c->at[1].p, c->at[2].l, column))) &&
              WITHOUT_GIL(c, ik_notation_settle(CELLS(0), column, c->at[3].i, ',', &options));
    return ok ? fields_to_dict(notation_fields, &options) : NULL;
}

FUNCTION(find_missing_marker, "f") {
    double marker;
    WITHOUT_GIL(c, (marker = ik_find_missing_marker(T(0)->data, T(0)->shape[0], 1), IK_OK));
    return PyFloat_FromDouble(marker);
}

FUNCTION(names_match, "*s*sm") {
    return none_if(WITHOUT_GIL(c, ik_names_match(CELLS(0), CELLS(1), c->at[2].p)));
}

FUNCTION(schema_new, "") {
    ik_schema *schema;
    return succeeded(ik_schema_new(&schema)) ? new_handle('S', schema) : NULL;
}

FUNCTION(schema_infer, "Ss*si") {
    READ_OPTIONS(ik_notation, notation_fields);
    const argument *a = c->at;
    return none_if(WITHOUT_GIL(c, ik_schema_infer(a[0].p, a[1].s, CELLS(2), &options, a[3].i)));
}

/* Appends a column of numbers, or of these categories if there are any. */
FUNCTION(schema_add, "Ss*s") {
    ik_column column = {sizeof column, c->at[1].s, .category_count = c->at[2].count};
    column.kind = column.category_count ? IK_CELL_CATEGORY : IK_CELL_NUMBER;
    column.categories = column.category_count ? c->at[2].p : NULL;
    return none_if(succeeded(ik_schema_add(c->at[0].p, &column)));
}

FUNCTION(schema_columns, "S") {
    int64_t count = ik_schema_columns(c->at[0].p);
    PyObject *list = PyList_New(count);
    for (int64_t i = 0; list && i < count; i++) {
        ik_column column = {sizeof column};
        ik_schema_column(c->at[0].p, i, &column);
        PyObject *item = fields_to_dict(column_fields, &column);
        if (!item || PyList_SetItem(list, i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

FUNCTION(schema_encode_cell, "Slsm") {
    READ_OPTIONS(ik_notation, notation_fields);
    const argument *a = c->at;
    return none_if(succeeded(ik_schema_encode_cell(a[0].p, a[1].l, &options, a[2].s, a[3].p)));
}
