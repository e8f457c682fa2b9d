/* From cells to inputs. A cell that could mean two things is refused as "ambiguous". */
#include "table/schema/schema.h"

#include <math.h>
#include <stdio.h>

enum { CATEGORIES_TO_LIST = 6 };

static const double largest_value = 1e100;

/* ---- Numbers ---- */

/* A bare number may stand among those with a unit, unless that scales them: 0.5 beside 12% could be
 * 50%, and 900 beside 1.5k could be 900k. */
static ik_status check_unit(const ik_column *column, ik_span text, const ik_number *number,
                            double value) {
    if (!column->unit)
        return ik_has_unit(number)
                   ? IK_FAIL(IK_ERR_VALUE,
                             "'%.*s' is not a plain number, as the column's others are",
                             IK_SHOW(text))
                   : IK_OK;
    bool needed = (column->reading & IK_READING_UNIT_NEEDED) || strcmp(column->unit, "%") == 0;
    if (ik_has_unit(number)
            ? ik_compare_folded(number->unit, ik_trim(column->unit), IK_FOLD_CODING) == 0
            : !needed || value == 0)
        return IK_OK;
    return IK_FAIL(IK_ERR_VALUE, "'%.*s' lacks the column's unit, '%s'", IK_SHOW(text),
                   column->unit);
}

static ik_status read_number(ik_decimal_mark mark, ik_span text, ik_number *number) {
    ik_number other;
    bool unknown = mark == IK_DECIMAL_UNKNOWN;
    if (!unknown && ik_read_number(text, mark, number))
        return IK_OK;
    if (!ik_read_any_number(text, IK_DECIMAL_POINT, number))
        return IK_FAIL(IK_ERR_VALUE, "'%.*s' is not a finite number", IK_SHOW(text));
    if (!unknown)
        return IK_FAIL(IK_ERR_VALUE, "'%.*s' is not a number with a decimal %s", IK_SHOW(text),
                       mark == IK_DECIMAL_COMMA ? "comma" : "point");
    if (number->has_mark && ik_read_number(text, IK_DECIMAL_COMMA, &other) &&
        strcmp(number->plain, other.plain) != 0)
        return IK_FAIL(IK_ERR_VALUE,
                       "'%.*s' is ambiguous: its mark could be for decimals or thousands",
                       IK_SHOW(text));
    return IK_OK;
}

static ik_status encode_number(const ik_column *column, ik_decimal_mark mark, ik_span text,
                               double *input) {
    ik_number number;
    IK_TRY(read_number(mark, text, &number));
    if ((column->reading & IK_READING_GRADES) && number.minus_follows)
        return IK_FAIL(
            IK_ERR_VALUE,
            "'%.*s' could be a grade or a negative number, whose minus should come first",
            IK_SHOW(text));
    *input = ik_number_value(&number);
    if (fabs(*input) > largest_value)
        return IK_FAIL(IK_ERR_VALUE, "'%.*s' is beyond the limit of 1e100", IK_SHOW(text));
    return check_unit(column, text, &number, *input);
}

/* ---- Dates and times ---- */

static ik_status encode_date(const ik_column *column, const ik_notation *notation, ik_span text,
                             double *input) {
    static const char *const firsts[] = {"", "day", "month", "year"};
    ik_date_order order = notation->date_order ? notation->date_order : column->date_order;
    int first_year = notation->first_year ? notation->first_year
                     : column->first_year ? column->first_year
                                          : IK_FIRST_SHORT_YEAR;
    ik_date date, other;
    bool read = order && ik_read_date(text, order, &date);
    ik_date_order found = read ? order : IK_DATES_UNKNOWN;
    for (ik_date_order next = IK_DATES_DAY_FIRST; !read && next <= IK_DATES_YEAR_FIRST; next++) {
        if (!ik_read_date(text, next, &other))
            continue;
        if (order)
            return IK_FAIL(IK_ERR_VALUE, "'%.*s' is not a %s-first date", IK_SHOW(text),
                           firsts[order]);
        if (found && !ik_same_day(&date, &other))
            return IK_FAIL(IK_ERR_VALUE, "'%.*s' is ambiguous: it could be %s-first or %s-first",
                           IK_SHOW(text), firsts[found], firsts[next]);
        found = next;
        date = other;
        read = !date.has_order;
    }
    if (!found)
        return IK_FAIL(IK_ERR_VALUE,
                       "'%.*s' is not a valid date, such as 2024-01-31 or 2024-01-31 14:30",
                       IK_SHOW(text));
    *input = ik_date_days(&date, first_year);
    return IK_OK;
}

static ik_status encode_time(const ik_column *column, ik_time_form given, ik_span text,
                             double *input) {
    ik_time time;
    if (!ik_read_time(text, &time))
        return IK_FAIL(IK_ERR_VALUE, "'%.*s' is not a time, such as 14:30", IK_SHOW(text));
    int32_t trained = column->reading & IK_READING_TIMES;
    ik_time_form form = time.form ? time.form : given;
    if ((column->reading & IK_READING_TWO_FIELDS) &&
        (form == IK_TIMES_MINUTES || (time.has_three_fields && !given)))
        return IK_FAIL(
            IK_ERR_VALUE,
            "'%.*s' is ambiguous: the fit only assumed that its times, of two fields, were "
            "hours and minutes",
            IK_SHOW(text));
    if (!time.has_three_fields && !form && trained == IK_READING_TIMES)
        return IK_FAIL(IK_ERR_VALUE,
                       "'%.*s' is ambiguous: it could be hours and minutes, or minutes and seconds",
                       IK_SHOW(text));
    bool minutes = form ? form == IK_TIMES_MINUTES : trained == IK_READING_MINUTES;
    *input = minutes && !time.has_three_fields ? time.hours / 60 : time.hours;
    return IK_OK;
}

/* ---- Categories ---- */

/* The first of `order` that does not come before the text. *equal says whether it is the text. */
static int64_t search(const ik_schema_entry *entry, const int64_t *order, ik_span text,
                      int (*compare)(ik_span, ik_span), bool *equal) {
    int64_t low = 0;
    for (int64_t high = entry->column.category_count; low < high;) {
        int64_t middle = (low + high) / 2;
        int side = compare(entry->values[order[middle]], text);
        if ((*equal = side == 0))
            return middle;
        if (side < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The value itself, or else the only one that differs from it in case alone. -1 if neither. */
static int64_t find_category(const ik_schema_entry *entry, ik_span text) {
    bool equal = false;
    int64_t at = search(entry, entry->by_bytes, text, ik_compare_bytes, &equal);
    if (equal)
        return entry->by_bytes[at];
    at = search(entry, entry->by_folding, text, ik_compare_values, &equal);
    if (equal)
        return entry->by_folding[at];
    int64_t found = -1, matches = 0;
    for (int64_t i = at < 2 ? 0 : at - 2; i < entry->column.category_count && i < at + 2; i++)
        if (ik_compare_folded(entry->values[entry->by_folding[i]], text, IK_FOLD_CASE) == 0) {
            found = entry->by_folding[i];
            matches++;
        }
    /* NA is not sodium. */
    bool mistaken = matches == 1 && ik_is_missing(text) && !ik_is_value_among_words(text) &&
                    ik_is_value_among_words(entry->values[found]);
    return matches == 1 && !mistaken ? found : -1;
}

static ik_status refuse_category(const ik_schema_entry *entry, ik_span text) {
    char known[CATEGORIES_TO_LIST * 66] = "";
    int64_t count = entry->column.category_count;
    size_t used = 0;
    for (int64_t i = 0; i < count && i < CATEGORIES_TO_LIST; i++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s'%.*s'", i ? ", " : "",
                                 IK_SHOW(entry->values[entry->by_folding[i]]));
    return IK_FAIL(IK_ERR_VALUE, "'%.*s' was not seen in the fit, which had %s%s", IK_SHOW(text),
                   known, count > CATEGORIES_TO_LIST ? ", ..." : "");
}

/* ---- Cells ---- */

static ik_status encode(const ik_schema_entry *entry, const ik_notation *notation, bool by_default,
                        const char *cell, double *row) {
    const ik_column *column = &entry->column;
    double *inputs = row + column->first_input;
    ik_span text = ik_trim(cell);
    bool marked = (notation->missing && ik_is_marker(text, notation->missing)) ||
                  (column->missing && ik_is_marker(text, column->missing));
    int64_t category = column->categories && !marked ? find_category(entry, text) : -1;
    bool any_value = column->categories && notation->allow_unseen;
    bool missing = marked || (category < 0 && ik_is_missing(text) &&
                              !(any_value && ik_is_value_among_words(text)));
    if (missing || category >= 0 || any_value) {
        for (int64_t k = 0; k < column->input_count; k++)
            inputs[k] = missing ? NAN : (double)(k == category);
        return IK_OK;
    }
    if (column->kind == IK_CELL_DATE)
        return encode_date(column, notation, text, inputs);
    if (column->kind == IK_CELL_TIME)
        return encode_time(column, notation->time_form, text, inputs);
    if (column->kind == IK_CELL_CATEGORY)
        return refuse_category(entry, text);
    if (!by_default || !(column->reading & IK_READING_MARKS))
        return encode_number(column, notation->decimal_mark, text, inputs);
    ik_notation own = {sizeof own, .decimal_mark = IK_DECIMAL_UNKNOWN};
    char separator = column->reading & IK_READING_COMMA ? ';' : ',';
    IK_TRY(ik_notation_settle(&cell, 1, column, IK_DECIMAL_UNKNOWN, separator, &own));
    return encode_number(column, own.decimal_mark, text, inputs);
}

ik_status ik_schema_encode_cell(const ik_schema *schema, int64_t index, const ik_notation *notation,
                                const char *cell, double *row) {
    ik_notation read;
    if (!row || index < 0 || index >= ik_schema_columns(schema))
        return IK_FAIL(IK_ERR_ARGUMENT, "row is NULL, or the schema has no column %" PRId64, index);
    IK_TRY(ik_read_notation(notation, &read));
    return encode(&schema->entries[index], &read, !notation, cell, row);
}

ik_status ik_schema_encode(const ik_schema *schema, const ik_notation *notation,
                           const char *const *cells, double *row) {
    ik_notation read;
    if (!schema || !cells || !row)
        return IK_FAIL(IK_ERR_ARGUMENT, "schema, cells or row is NULL");
    IK_TRY(ik_read_notation(notation, &read));
    for (int64_t i = 0; i < schema->count; i++)
        if (encode(&schema->entries[i], &read, !notation, cells[i], row) != IK_OK)
            return IK_FAIL(IK_ERR_VALUE, "column '%.100s': %s", schema->entries[i].column.name,
                           ik_last_error());
    return IK_OK;
}
