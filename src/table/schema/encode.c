/* From cells to inputs. A cell that could mean two things is refused. */
#include "table/schema/schema.h"

#include <math.h>
#include <stdio.h>

enum { CATEGORIES_TO_LIST = 6 };

static const double largest_value = 1e100;

ik_status ik_read_notation(const ik_notation *given, ik_notation *notation) {
    *notation = (ik_notation){.size = sizeof *notation};
    IK_TRY(ik_read_sized("notation", given, notation, sizeof *notation));
    if (notation->decimal_mark < IK_DECIMAL_POINT || notation->decimal_mark > IK_DECIMAL_UNKNOWN ||
        notation->date_order < IK_DATES_UNKNOWN || notation->date_order > IK_DATES_YEAR_FIRST)
        return IK_FAIL(IK_ERR_ARGUMENT,
                       "the notation's decimal mark or date order is out of range");
    return IK_OK;
}

/* A bare number may stand among those with a unit, except that 0.5 beside 12% could be 50%. */
static ik_status check_unit(const ik_column *column, ik_span text, ik_span unit) {
    const char *expected = column->unit ? column->unit : "";
    size_t length = (size_t)ik_span_length(unit);
    if (length ? length == strlen(expected) && memcmp(unit.start, expected, length) == 0
               : strcmp(expected, "%") != 0)
        return IK_OK;
    if (!column->unit)
        return IK_FAIL(IK_ERR_VALUE, "'%.*s' is not a plain number, as the column's others are",
                       IK_SHOW(text));
    return IK_FAIL(IK_ERR_VALUE, "'%.*s' lacks the column's unit, '%s'", IK_SHOW(text), expected);
}

static ik_status encode_number(const ik_column *column, ik_decimal_mark mark, ik_span text,
                               double *input) {
    ik_number number, other;
    bool unknown = mark == IK_DECIMAL_UNKNOWN, comma = mark == IK_DECIMAL_COMMA;
    bool read = ik_read_number(text, comma ? IK_DECIMAL_COMMA : IK_DECIMAL_POINT, &number);
    bool read_otherwise = (unknown || !read) &&
                          ik_read_number(text, comma ? IK_DECIMAL_POINT : IK_DECIMAL_COMMA, &other);
    if (!read && !read_otherwise)
        return IK_FAIL(IK_ERR_VALUE, "'%.*s' is not a finite number", IK_SHOW(text));
    if (!read && !unknown)
        return IK_FAIL(IK_ERR_VALUE, "'%.*s' is not a number with a decimal %s", IK_SHOW(text),
                       comma ? "comma" : "point");
    if (read && read_otherwise && number.value != other.value)
        return IK_FAIL(IK_ERR_VALUE,
                       "'%.*s' is ambiguous: its mark could be for decimals or thousands",
                       IK_SHOW(text));
    if (!read)
        number = other;
    if (fabs(number.value) > largest_value)
        return IK_FAIL(IK_ERR_VALUE, "'%.*s' is beyond the limit of 1e100", IK_SHOW(text));
    *input = number.value;
    return check_unit(column, text, number.unit);
}

static ik_status encode_date(ik_date_order order, ik_span text, double *input) {
    static const char *const firsts[] = {"", "day", "month", "year"};
    if (order != IK_DATES_UNKNOWN && ik_read_date(text, order, input))
        return IK_OK;
    ik_date_order found = IK_DATES_UNKNOWN;
    for (ik_date_order other = IK_DATES_DAY_FIRST; other <= IK_DATES_YEAR_FIRST; other++) {
        double days = 0;
        if (!ik_read_date(text, other, &days))
            continue;
        if (order != IK_DATES_UNKNOWN)
            return IK_FAIL(IK_ERR_VALUE, "'%.*s' is not a %s-first date", IK_SHOW(text),
                           firsts[order]);
        if (found && days != *input)
            return IK_FAIL(IK_ERR_VALUE, "'%.*s' is ambiguous: it could be %s-first or %s-first",
                           IK_SHOW(text), firsts[found], firsts[other]);
        found = other;
        *input = days;
    }
    return found ? IK_OK
                 : IK_FAIL(IK_ERR_VALUE,
                           "'%.*s' is not a valid date, such as 2024-01-31 or "
                           "2024-01-31 14:30",
                           IK_SHOW(text));
}

/* The value itself, or else the only one that differs from it in case alone. -1 if neither. */
static int64_t find_category(const ik_schema_entry *entry, ik_span text) {
    int64_t count = entry->column.category_count, low = 0;
    for (int64_t high = count; low < high;) {
        int64_t middle = (low + high) / 2;
        int order = ik_compare_values(entry->sorted[middle], text);
        if (order == 0)
            return entry->places[middle];
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    int64_t found = -1, matches = 0;
    for (int64_t i = low < 2 ? 0 : low - 2; i < count && i < low + 2; i++)
        if (ik_compare_folded(entry->sorted[i], text, IK_FOLD_CASE) == 0) {
            found = entry->places[i];
            matches++;
        }
    return matches == 1 ? found : -1;
}

static ik_status refuse_category(const ik_schema_entry *entry, ik_span text) {
    char known[CATEGORIES_TO_LIST * 66] = "";
    int64_t count = entry->column.category_count;
    size_t used = 0;
    for (int64_t i = 0; i < count && i < CATEGORIES_TO_LIST; i++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s'%.*s'", i ? ", " : "",
                                 IK_SHOW(entry->sorted[i]));
    return IK_FAIL(IK_ERR_VALUE, "'%.*s' was not seen in the fit, which had %s%s", IK_SHOW(text),
                   known, count > CATEGORIES_TO_LIST ? ", ..." : "");
}

static ik_status encode(const ik_schema_entry *entry, const ik_notation *notation, const char *cell,
                        double *row) {
    const ik_column *column = &entry->column;
    double *inputs = row + column->first_input;
    ik_span text = ik_trim(cell);
    int64_t category = column->categories ? find_category(entry, text) : -1;
    bool any_value = column->categories && notation->allow_unseen;
    /* Among categories, None is a value. */
    bool missing = category < 0 && ik_is_missing(text) &&
                   !(any_value && ik_compare_folded(text, ik_trim("none"), IK_FOLD_CASE) == 0);
    if (missing || category >= 0 || any_value) {
        for (int64_t k = 0; k < column->input_count; k++)
            inputs[k] = missing ? NAN : (double)(k == category);
        return IK_OK;
    }
    if (column->kind == IK_CELL_NUMBER)
        return encode_number(column, notation->decimal_mark, text, inputs);
    if (column->kind == IK_CELL_DATE)
        return encode_date(notation->date_order ? notation->date_order : column->date_order, text,
                           inputs);
    if (column->kind == IK_CELL_CATEGORY)
        return refuse_category(entry, text);
    return ik_read_time(text, inputs)
               ? IK_OK
               : IK_FAIL(IK_ERR_VALUE, "'%.*s' is not a time, such as 14:30", IK_SHOW(text));
}

ik_status ik_schema_encode_cell(const ik_schema *schema, int64_t index, const ik_notation *notation,
                                const char *cell, double *row) {
    ik_notation read;
    if (!row || index < 0 || index >= ik_schema_columns(schema))
        return IK_FAIL(IK_ERR_ARGUMENT, "row is NULL, or the schema has no column %" PRId64, index);
    IK_TRY(ik_read_notation(notation, &read));
    return encode(&schema->entries[index], &read, cell, row);
}

ik_status ik_schema_encode(const ik_schema *schema, const ik_notation *notation,
                           const char *const *cells, double *row) {
    ik_notation read;
    if (!schema || !cells || !row)
        return IK_FAIL(IK_ERR_ARGUMENT, "schema, cells or row is NULL");
    IK_TRY(ik_read_notation(notation, &read));
    for (int64_t i = 0; i < schema->count; i++)
        if (encode(&schema->entries[i], &read, cells[i], row) != IK_OK)
            return IK_FAIL(IK_ERR_VALUE, "column '%.100s': %s", schema->entries[i].column.name,
                           ik_last_error());
    return IK_OK;
}
