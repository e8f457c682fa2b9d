/* What a column's cells prove about its notation, and suggest about its kind. */
#include "table/schema/schema.h"

/* Text is encoded unasked if it has this few values, or up to the larger count if each has two
 * rows on average. More than that are names or notes, from which nothing can be learnt. */
enum { ALWAYS_FEW = 5, MOST_FEW = 64 };

enum {
    ALL_ORDERS = 1 << IK_DATES_DAY_FIRST | 1 << IK_DATES_MONTH_FIRST | 1 << IK_DATES_YEAR_FIRST
};

/* A bit for each order in which the text is a date. */
static int date_orders(ik_span text) {
    int orders = 0;
    double days = 0;
    for (ik_date_order order = IK_DATES_DAY_FIRST; order <= IK_DATES_YEAR_FIRST; order++)
        orders |= ik_read_date(text, order, &days) << order;
    return orders;
}

static bool read_either_way(ik_span text, ik_number *number) {
    return ik_read_number(text, IK_DECIMAL_POINT, number) ||
           ik_read_number(text, IK_DECIMAL_COMMA, number);
}

ik_cell_kind ik_cell_classify(const char *cell) {
    ik_span text = ik_trim(cell);
    ik_number number;
    double hours = 0;
    if (ik_is_missing(text))
        return IK_CELL_MISSING;
    bool numeric = read_either_way(text, &number);
    if (numeric && number.unit.start == number.unit.end)
        return IK_CELL_NUMBER;
    if (date_orders(text)) /* such as 2024 May, which is also a number with a unit */
        return IK_CELL_DATE;
    return numeric ? IK_CELL_NUMBER : ik_read_time(text, &hours) ? IK_CELL_TIME : IK_CELL_CATEGORY;
}

static ik_status check_cells(const char *const *cells, int64_t count) {
    return count < 0 || (count && !cells)
               ? IK_FAIL(IK_ERR_ARGUMENT, "cells is NULL, or their count is negative")
               : IK_OK;
}

/* The first proof decides. A later cell that contradicts it is refused when it is encoded. */
ik_status ik_notation_infer(const char *const *cells, int64_t count, ik_notation *notation) {
    ik_notation found;
    IK_TRY(check_cells(cells, count));
    IK_TRY(ik_read_notation(notation, &found));
    int possible = ALL_ORDERS;
    for (int64_t i = 0; i < count; i++) {
        ik_span text = ik_trim(cells[i]);
        ik_number number;
        bool point = ik_read_number(text, IK_DECIMAL_POINT, &number);
        if (found.decimal_mark == IK_DECIMAL_UNKNOWN &&
            point != ik_read_number(text, IK_DECIMAL_COMMA, &number))
            found.decimal_mark = point ? IK_DECIMAL_POINT : IK_DECIMAL_COMMA;
        int orders = point || found.date_order ? 0 : date_orders(text) & possible;
        possible = orders ? orders : possible;
        if (orders && !(orders & (orders - 1)))
            found.date_order = __builtin_ctz((unsigned)orders);
    }
    return ik_write_sized("notation", notation, &found, sizeof found);
}

/* ---- Categories ---- */

typedef struct tally {
    ik_span text;
    int64_t rows;
} tally;

typedef struct tallies {
    tally *values; /* sorted by ik_compare_values; room for `most` and one more */
    int64_t count, most, rows;
} tallies;

static void count_value(tallies *all, ik_span text) {
    int64_t low = 0;
    all->rows++;
    for (int64_t high = all->count; low < high;) {
        int64_t middle = (low + high) / 2;
        int order = ik_compare_values(all->values[middle].text, text);
        if (order == 0) {
            all->values[middle].rows++;
            return;
        }
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    memmove(all->values + low + 1, all->values + low, (size_t)(all->count++ - low) * sizeof(tally));
    all->values[low] = (tally){text, 1};
}

static bool is_word(ik_span text, const char *word) {
    return ik_take(&text, word) && text.start == text.end;
}

static bool is_code(ik_span text) {
    int length = ik_span_length(text);
    for (int i = 0; i < length; i++)
        if (text.start[i] < 'A' || text.start[i] > 'Z')
            return false;
    return length >= 2 && length <= 5;
}

/* Among words, None is a value. So is NA among codes such as EU and APAC. */
static void count_values(tallies *all, const char *const *cells, int64_t count) {
    bool all_codes = true;
    for (int64_t i = 0; i < count && all_codes; i++)
        all_codes = is_code(ik_trim(cells[i])) || ik_is_missing(ik_trim(cells[i]));
    for (int64_t i = 0; i < count && all->count <= all->most; i++) {
        ik_span text = ik_trim(cells[i]);
        if (!ik_is_missing(text) || is_word(text, "none") || (all_codes && is_word(text, "na")))
            count_value(all, text);
    }
}

/* Keeps the commonest spelling of each. */
static void merge_case(tallies *all) {
    int64_t kept = 0;
    for (int64_t i = 0; i < all->count; i++) {
        if (!kept ||
            ik_compare_folded(all->values[kept - 1].text, all->values[i].text, IK_FOLD_CASE))
            all->values[kept++] = all->values[i];
        else if (all->values[i].rows > all->values[kept - 1].rows)
            all->values[kept - 1] = all->values[i];
    }
    all->count = kept;
}

static ik_status copy_span(ik_pool *pool, ik_span text, const char **copy) {
    char *bytes;
    IK_TRY(IK_NEW(pool, bytes, text.end - text.start + 1));
    *(char *)mempcpy(bytes, text.start, (size_t)(text.end - text.start)) = '\0';
    *copy = bytes;
    return IK_OK;
}

static ik_status list_categories(ik_pool *pool, const char *const *cells, int64_t count,
                                 ik_inference how, ik_column *column) {
    tallies all = {.most = IK_SCHEMA_MAX_INPUTS};
    const char **texts;
    IK_TRY(IK_NEW(pool, all.values, all.most + 1));
    count_values(&all, cells, count);
    bool counted = all.count <= all.most;
    if (how == IK_INFER_MERGE_CASE)
        merge_case(&all);
    bool few = all.count <= ALWAYS_FEW || (all.count <= MOST_FEW && 2 * all.count <= all.rows);
    if (!counted || (!few && how != IK_INFER_CATEGORY))
        return IK_FAIL(IK_ERR_VALUE,
                       "the column '%.100s' is text, such as '%.*s', with too many values to be "
                       "categories: %s%" PRId64 " in %" PRId64 " rows",
                       column->name, IK_SHOW(all.values[0].text), counted ? "" : "at least ",
                       all.count, count);
    IK_TRY(ik_pool_allocate(pool, IK_HOST, all.count, sizeof(char *), &texts));
    for (int64_t i = 0; i < all.count; i++)
        IK_TRY(copy_span(pool, all.values[i].text, &texts[i]));
    column->categories = texts;
    column->category_count = all.count;
    return IK_OK;
}

/* ---- Kinds ---- */

/* The unit that most numbers carry, if there is one: Boyer and Moore's vote. *agreeing counts the
 * numbers that have it or have none; labels such as 1st and 2nd are no numbers at all. */
static ik_span usual_unit(const char *const *cells, int64_t count, int64_t *agreeing) {
    ik_span leader = ik_trim(NULL);
    ik_number number;
    int64_t lead = 0;
    bool any = false;
    for (int64_t i = 0; i < count; i++) {
        if (!read_either_way(ik_trim(cells[i]), &number))
            continue;
        any |= number.unit.start != number.unit.end;
        leader = lead ? leader : number.unit;
        lead += ik_compare_folded(leader, number.unit, IK_FOLD_CODING) ? -1 : 1;
    }
    bool all_suffixed = true;
    int64_t others = 0;
    for (int64_t i = 0; any && i < count; i++) {
        ik_span text = ik_trim(cells[i]);
        if (!read_either_way(text, &number))
            continue;
        bool has_unit = number.unit.start != number.unit.end;
        others += has_unit && ik_compare_folded(leader, number.unit, IK_FOLD_CODING);
        all_suffixed = all_suffixed && has_unit && ik_is_letter(*number.unit.start) &&
                       number.unit.start > text.start && ik_is_digit(number.unit.start[-1]);
    }
    *agreeing = others && all_suffixed ? 0 : *agreeing - others;
    return leader;
}

static ik_status describe(ik_pool *pool, const char *const *cells, int64_t count,
                          const ik_notation *notation, ik_inference how, ik_column *column) {
    int64_t kinds[IK_CELL_MISSING + 1] = {0};
    for (int64_t i = 0; i < count; i++)
        kinds[ik_cell_classify(cells[i])]++;
    int64_t filled = count - kinds[IK_CELL_MISSING];
    if (filled == 0)
        return IK_FAIL(IK_ERR_VALUE, "the column '%.100s' has no values", column->name);
    ik_span unit = usual_unit(cells, kinds[IK_CELL_NUMBER] ? count : 0, &kinds[IK_CELL_NUMBER]);
    column->kind = IK_CELL_CATEGORY;
    for (int kind = IK_CELL_TIME; how != IK_INFER_CATEGORY && kind >= IK_CELL_NUMBER; kind--)
        if (2 * kinds[kind] >= filled)
            column->kind = kind;
    if (column->kind == IK_CELL_CATEGORY)
        return list_categories(pool, cells, count, how, column);
    if (column->kind == IK_CELL_NUMBER && unit.start != unit.end)
        return copy_span(pool, unit, &column->unit);
    for (int64_t i = 0; column->kind == IK_CELL_DATE && !column->date_order && i < count; i++) {
        double days = 0, other = 0;
        ik_span text = ik_trim(cells[i]);
        if (notation->date_order && ik_read_date(text, notation->date_order, &days) &&
            (date_orders(text) != ALL_ORDERS ||
             (ik_read_date(text, notation->date_order % 3 + 1, &other) && other != days)))
            column->date_order = notation->date_order;
    }
    return IK_OK;
}

ik_status ik_schema_infer(ik_schema *schema, const char *name, const char *const *cells,
                          int64_t count, const ik_notation *notation, ik_inference how) {
    ik_notation read;
    if (!schema || !name)
        return IK_FAIL(IK_ERR_ARGUMENT, "%s is NULL", schema ? "name" : "schema");
    IK_TRY(check_cells(cells, count));
    IK_TRY(ik_read_notation(notation, &read));
    ik_pool pool = {0};
    ik_column column = {sizeof column, .name = name};
    ik_status status = describe(&pool, cells, count, &read, how, &column);
    return ik_pool_release(&pool, status == IK_OK ? ik_schema_add(schema, &column) : status);
}
