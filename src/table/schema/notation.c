/* Which way a column's cells are written, where one cell alone could be read in two. */
#include "table/schema/schema.h"

ik_status ik_read_notation(const ik_notation *given, ik_notation *notation) {
    *notation = (ik_notation){.size = sizeof *notation};
    if (given && given->size == sizeof *notation)
        *notation = *given;
    else
        IK_TRY(ik_read_sized("notation", given, notation, sizeof *notation));
    if (notation->decimal_mark < IK_DECIMAL_POINT || notation->decimal_mark > IK_DECIMAL_UNKNOWN ||
        notation->date_order < IK_DATES_UNKNOWN || notation->date_order > IK_DATES_YEAR_FIRST ||
        notation->time_form < IK_TIMES_UNKNOWN || notation->time_form > IK_TIMES_MINUTES ||
        notation->first_year < 0 || notation->first_year > IK_LAST_FIRST_YEAR)
        return IK_FAIL(IK_ERR_ARGUMENT, "the notation's decimal mark, date order, time form or "
                                        "first year is out of range");
    return IK_OK;
}

ik_status ik_check_cells(const char *const *cells, int64_t count) {
    return count < 0 || (count && !cells)
               ? IK_FAIL(IK_ERR_ARGUMENT, "cells is NULL, or their count is negative")
               : IK_OK;
}

/* ---- What the cells prove. The first proof decides, and encoding refuses a cell against it. ----
 */

/* 1 << mark, for each mark by which the cell is a number. */
static int marks_of(ik_span text, ik_number *number) {
    bool point = ik_read_number(text, IK_DECIMAL_POINT, number);
    bool comma = (point && !number->has_mark) ||
                 ik_read_number(text, IK_DECIMAL_COMMA, point ? &(ik_number){0} : number);
    return point << IK_DECIMAL_POINT | comma << IK_DECIMAL_COMMA;
}

enum { EITHER_MARK = 1 << IK_DECIMAL_POINT | 1 << IK_DECIMAL_COMMA };

static bool could_have_mark(const char *cell) {
    return cell && strpbrk(cell, ".,");
}

static bool is_mostly_numbers(const char *const *cells, int64_t count, const char *missing) {
    int64_t lead = 0;
    for (int64_t i = 0; i < count && lead < count - i; i++) {
        ik_cell_kind kind = ik_cell_classify_with(cells[i], missing);
        lead += kind == IK_CELL_NUMBER ? 1 : kind == IK_CELL_MISSING ? 0 : -1;
    }
    return lead >= 0;
}

static ik_decimal_mark proven_mark(const char *const *cells, int64_t count, const char *missing) {
    for (int64_t i = 0; i < count; i++) {
        ik_number number;
        int marks = could_have_mark(cells[i]) ? marks_of(ik_trim(cells[i]), &number) : 0;
        if (marks && marks != EITHER_MARK && !ik_is_marker(ik_trim(cells[i]), missing))
            return is_mostly_numbers(cells, count, missing) ? __builtin_ctz((unsigned)marks)
                                                            : IK_DECIMAL_UNKNOWN;
    }
    return IK_DECIMAL_UNKNOWN;
}

static ik_date_order proven_order(const char *const *cells, int64_t count) {
    int possible = IK_ALL_ORDERS;
    for (int64_t i = 0; i < count; i++) {
        /* Only dates such as 01/02/03 have an order to prove. */
        const char *mark = cells[i] ? strpbrk(cells[i], "-/.") : NULL;
        int orders = mark && strchr(mark + 1, *mark) ? ik_date_orders(ik_trim(cells[i])) : 0;
        orders &= possible;
        possible = orders ? orders : possible;
        if (orders && !(orders & (orders - 1)))
            return __builtin_ctz((unsigned)orders);
    }
    return IK_DATES_UNKNOWN;
}

static ik_time_form proven_time_form(const char *const *cells, int64_t count) {
    ik_time time;
    for (int64_t i = 0; i < count; i++)
        if (cells[i] && strchr(cells[i], ':') && ik_read_time(ik_trim(cells[i]), &time) &&
            time.form)
            return time.form;
    return IK_TIMES_UNKNOWN;
}

ik_status ik_notation_infer(const char *const *cells, int64_t count, ik_notation *notation) {
    ik_notation found;
    IK_TRY(ik_check_cells(cells, count));
    IK_TRY(ik_read_notation(notation, &found));
    if (found.decimal_mark == IK_DECIMAL_UNKNOWN)
        found.decimal_mark = proven_mark(cells, count, found.missing);
    if (!found.date_order)
        found.date_order = proven_order(cells, count);
    if (!found.time_form)
        found.time_form = proven_time_form(cells, count);
    return ik_write_sized("notation", notation, &found, sizeof found);
}

/* ---- A decimal mark that the cells do not prove ---- */

static ik_decimal_mark other_mark(ik_decimal_mark mark) {
    return mark == IK_DECIMAL_POINT ? IK_DECIMAL_COMMA : IK_DECIMAL_POINT;
}

/* The mark by which a trained column reads a cell such as 1.234, whose own is `written`; or
 * unknown. The two readings are a factor of 1,000 apart, so the size of the training values rules
 * one out, unless they were large. Then the separator must agree with the reading.
 */
static ik_decimal_mark remembered_mark(int32_t reading, ik_decimal_mark written, char separator) {
    bool large = reading & IK_READING_THOUSANDS, whole = reading & IK_READING_WHOLE;
    bool point = reading & IK_READING_POINT, comma = reading & IK_READING_COMMA;
    if (point && comma)
        return large && whole && separator != ',' ? other_mark(written) : IK_DECIMAL_UNKNOWN;
    ik_decimal_mark trained = point ? IK_DECIMAL_POINT : IK_DECIMAL_COMMA;
    bool foreign = separator == (point ? ';' : ',');
    if (written != trained)
        return large && !foreign ? trained : IK_DECIMAL_UNKNOWN;
    if (large && whole)
        return foreign ? other_mark(written) : IK_DECIMAL_UNKNOWN;
    return large && foreign ? IK_DECIMAL_UNKNOWN : trained;
}

/* With no proof, 1.234 has a decimal point unless the file looks European: it has semicolons, or
 * it has no commas to rule that out and the column also holds bare whole numbers. */
static ik_decimal_mark assumed_mark(ik_decimal_mark written, bool any_bare, ik_decimal_mark others,
                                    char separator) {
    if (separator == ',' && written == IK_DECIMAL_POINT && others == IK_DECIMAL_COMMA)
        return IK_DECIMAL_UNKNOWN;
    if (others != IK_DECIMAL_UNKNOWN)
        return others;
    bool plain = written == IK_DECIMAL_POINT && separator != ';' && (separator == ',' || !any_bare);
    return plain ? IK_DECIMAL_POINT : IK_DECIMAL_UNKNOWN;
}

ik_status ik_notation_settle(const char *const *cells, int64_t count, const ik_column *column,
                             ik_decimal_mark others, char separator, ik_notation *notation) {
    ik_notation found;
    ik_column known = {.size = sizeof known};
    IK_TRY(ik_check_cells(cells, count));
    IK_TRY(ik_read_notation(notation, &found));
    IK_TRY(ik_read_sized("column", column, &known, sizeof known));
    if (found.decimal_mark != IK_DECIMAL_UNKNOWN)
        return IK_OK;
    bool points = false, commas = false, any_bare = false;
    for (int64_t i = 0; i < count; i++) {
        ik_number number;
        if (!could_have_mark(cells[i])) {
            any_bare = any_bare || (cells[i] && strpbrk(cells[i], "0123456789"));
        } else if (marks_of(ik_trim(cells[i]), &number) == EITHER_MARK && number.has_mark) {
            points |= number.decimals > 0;
            commas |= number.decimals == 0;
        }
    }
    ik_decimal_mark written = points ? IK_DECIMAL_POINT : IK_DECIMAL_COMMA;
    bool remembered = known.reading & IK_READING_MARKS;
    if (points != commas)
        found.decimal_mark = remembered ? remembered_mark(known.reading, written, separator)
                                        : assumed_mark(written, any_bare, others, separator);
    else if (!remembered && (points || !column)) /* a new column keeps the file's mark for later */
        found.decimal_mark =
            others == IK_DECIMAL_UNKNOWN && !points && separator != ';' ? IK_DECIMAL_POINT : others;
    return ik_write_sized("notation", notation, &found, sizeof found);
}
