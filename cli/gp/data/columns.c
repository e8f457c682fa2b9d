#include "gp/data/columns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

int bind_column(bound_columns *bound, int64_t source) {
    TRY(resize(&bound->at, (size_t)bound->count + 1, sizeof *bound->at));
    bound->at[bound->count++] = (bound_column){.source = source};
    return EXIT_OK;
}

int bind_known(bound_columns *bound, int64_t source, const ik_schema *schema, int64_t index) {
    TRY(bind_column(bound, source));
    bound_column *added = &bound->at[bound->count - 1];
    added->known = column_at(schema, index);
    added->categorical = added->known.kind == IK_CELL_CATEGORY;
    return EXIT_OK;
}

int bind_schema(bound_columns *bound, const table_file *in, const ik_schema *schema,
                const int32_t *input_used) {
    const char *names[IK_SCHEMA_MAX_INPUTS];
    bool needed[IK_SCHEMA_MAX_INPUTS];
    int64_t all = ik_schema_columns(schema), count = 0, places[IK_SCHEMA_MAX_INPUTS];
    for (int64_t i = 0; i < all; i++) {
        ik_column column = column_at(schema, i);
        needed[i] = !input_used || input_used[column.first_input];
        names[count] = column.name;
        places[count] = in->info.columns == all ? i : count;
        count += needed[i];
    }
    if (in->info.header || (in->info.columns != all && in->info.columns != count))
        TRY(table_find(in, names, count, places));
    for (int64_t i = 0, next = 0; i < all; i++)
        TRY(bind_known(bound, needed[i] ? places[next++] : -1, schema, i));
    return EXIT_OK;
}

int gather_cells(bound_columns *bound, int64_t index, const table_file *in) {
    TRY(resize(&bound->cells, (size_t)in->count, sizeof(char *)));
    for (int64_t row = 0; row < in->count; row++)
        bound->cells[row] = table_cell(in, row, bound->at[index].source);
    return EXIT_OK;
}

/* ---- Notations ---- */

static int read_notation_flags(const table_flags *flags, ik_notation *given) {
    static const char *const marks[] = {"point", "comma", NULL}, *const forms[] = {"hours",
                                                                                   "minutes", NULL};
    static const char *const orders[] = {"day-first", "month-first", "year-first", NULL};
    int mark = 0, order = 0, form = 0;
    int64_t first_year = 0;
    TRY(parse_choice("--decimal", flags->decimal, marks, &mark));
    TRY(parse_choice("--dates", flags->dates, orders, &order));
    TRY(parse_choice("--times", flags->times, forms, &form));
    if (flags->first_year)
        TRY(parse_count("--first-year", flags->first_year, 1000, 9900, &first_year));
    *given = (ik_notation){
        sizeof *given,         mark < 0 ? IK_DECIMAL_UNKNOWN : mark, order + 1,
        .time_form = form + 1, .first_year = (int32_t)first_year,    .missing = flags->missing};
    return EXIT_OK;
}

static bool could_be_numbers(const bound_column *column) {
    return column->source >= 0 && !column->categorical && column->known.kind == IK_CELL_NUMBER;
}

static bool lacks_mark(const bound_column *column) {
    return could_be_numbers(column) && column->notation.decimal_mark == IK_DECIMAL_UNKNOWN;
}

int settle_notations(bound_columns *bound, const table_file *in) {
    ik_notation given;
    bool proven[IK_DECIMAL_UNKNOWN + 1] = {false};
    TRY(read_notation_flags(in->flags, &given));
    given.allow_unseen = bound->allow_unseen;
    for (bound_column *column = bound->at; column < bound->at + bound->count; column++) {
        bool first = !column->notation.size;
        column->notation = first ? given : column->notation;
        if (ik_table_has_points(in->table, column->source))
            column->notation.decimal_mark = IK_DECIMAL_POINT;
        if (lacks_mark(column) || (first && column->source >= 0 && !column->categorical)) {
            TRY(gather_cells(bound, column - bound->at, in));
            TRY(check(ik_notation_infer(bound->cells, in->count, &column->notation)));
        }
        proven[column->notation.decimal_mark] |= could_be_numbers(column);
    }
    ik_decimal_mark others = proven[IK_DECIMAL_POINT] == proven[IK_DECIMAL_COMMA]
                                 ? IK_DECIMAL_UNKNOWN
                             : proven[IK_DECIMAL_POINT] ? IK_DECIMAL_POINT
                                                        : IK_DECIMAL_COMMA;
    for (bound_column *column = bound->at; column < bound->at + bound->count; column++) {
        if (!lacks_mark(column))
            continue;
        TRY(gather_cells(bound, column - bound->at, in));
        TRY(check(ik_notation_settle(bound->cells, in->count,
                                     column->known.size ? &column->known : NULL, others,
                                     (char)in->info.separator, &column->notation)));
    }
    return EXIT_OK;
}

/* ---- Rows ---- */

/* The flag that would settle the error just reported, if one would. */
static const char *cure(const bound_columns *bound, const table_file *in, const ik_schema *schema,
                        int64_t index, int64_t row) {
    static const char *const flags[] = {
        [IK_CELL_NUMBER] = "; give --decimal point or --decimal comma",
        [IK_CELL_DATE] = "; give --dates day-first, month-first or year-first",
        [IK_CELL_TIME] = "; give --times hours or --times minutes"};
    ik_column column = column_at(schema, index);
    if (column.kind != IK_CELL_CATEGORY && strstr(ik_last_error(), "' is ambiguous: "))
        return flags[column.kind];
    if (!in->info.header && in->before + in->first + row == 0)
        return "; if this row names the columns, give --header yes";
    return schema == bound->inferred ? "; correct it, add it to --missing, or name the column in "
                                       "--ignore or --categorical"
                                     : "";
}

int encode_row(const bound_columns *bound, int64_t first, const ik_schema *schema,
               const table_file *in, int64_t row, double *values, bool *is_total) {
    for (int64_t i = 0, count = ik_schema_columns(schema); i < count; i++) {
        const bound_column *column = &bound->at[first + i];
        const char *cell = table_cell(in, row, column->source);
        if (column->source < 0 ||
            ik_schema_encode_cell(schema, i, &column->notation, cell, values) == IK_OK)
            continue;
        if (!is_total || column->categorical || !ik_cell_says_total(cell))
            return table_refuse(in, row, column->source, "%s%s", ik_last_error(),
                                cure(bound, in, schema, i, row));
        *is_total = true;
        break;
    }
    return EXIT_OK;
}

int check_variance(const bound_columns *bound, int64_t index, const table_file *in, int64_t row,
                   double variance) {
    return variance < 0
               ? table_refuse(in, row, bound->at[index].source, "a variance cannot be negative")
               : EXIT_OK;
}

bool has_missing(const double *values, int64_t count) {
    for (int64_t k = 0; k < count; k++)
        if (isnan(values[k]))
            return true;
    return false;
}

void bound_columns_free(bound_columns *bound) {
    free(bound->at);
    free(bound->cells);
}
