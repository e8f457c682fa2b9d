#include "columns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

int bind_column(bound_columns *bound, int64_t source) {
    TRY(resize(&bound->sources, (size_t)bound->count + 1, sizeof *bound->sources));
    bound->sources[bound->count++] = source;
    return EXIT_OK;
}

int bind_schema(bound_columns *bound, const records *in, const ik_schema *schema,
                const int32_t *input_used) {
    const char *names[IK_SCHEMA_MAX_INPUTS];
    bool needed[IK_SCHEMA_MAX_INPUTS];
    int64_t all = ik_schema_columns(schema), count = 0, places[IK_SCHEMA_MAX_INPUTS];
    for (int64_t i = 0; i < all; i++) {
        ik_column column = {.size = sizeof column};
        TRY(check(ik_schema_column(schema, i, &column)));
        needed[i] = !input_used || input_used[column.first_input];
        names[count] = column.name;
        places[count] = in->columns == all ? i : count;
        count += needed[i];
    }
    if (in->layout.header_line || (in->columns != all && in->columns != count))
        TRY(records_find(in, names, count, places));
    for (int64_t i = 0, next = 0; i < all; i++)
        TRY(bind_column(bound, needed[i] ? places[next++] : -1));
    return EXIT_OK;
}

/* ---- Notations ---- */

/* With no proof, 1.234 has a decimal point unless the file looks European: it has semicolons, or
 * it has no commas to rule that out and the column also holds bare whole numbers. */
static ik_decimal_mark assume_mark(const records *in, const grid *rows, int64_t column) {
    if (in->layout.separator == ';')
        return IK_DECIMAL_UNKNOWN;
    for (int64_t row = 0; row < rows->row_count; row++) {
        const char *cell = grid_cell(rows, row, column);
        bool bare = !strchr(cell, '.') && strpbrk(cell, "0123456789");
        if (strchr(cell, ',') || (bare && in->layout.separator != ','))
            return IK_DECIMAL_UNKNOWN;
    }
    return IK_DECIMAL_POINT;
}

static int read_notation_flags(const table_flags *flags, ik_notation *given) {
    static const char *const marks[] = {"point", "comma", NULL};
    static const char *const orders[] = {"day-first", "month-first", "year-first", NULL};
    int mark = 0, order = 0;
    TRY(parse_choice("--decimal", flags->decimal, marks, &mark));
    TRY(parse_choice("--dates", flags->dates, orders, &order));
    *given =
        (ik_notation){sizeof *given, mark < 0 ? IK_DECIMAL_UNKNOWN : mark, .date_order = order + 1};
    return EXIT_OK;
}

static int infer_each(bound_columns *bound, const grid *rows, ik_notation given,
                      const char **cells) {
    for (int64_t i = 0; i < bound->count; i++) {
        bound->notations[i] = given;
        if (bound->sources[i] < 0)
            continue;
        for (int64_t row = 0; row < rows->row_count; row++)
            cells[row] = grid_cell(rows, row, bound->sources[i]);
        TRY(check(ik_notation_infer(cells, rows->row_count, &bound->notations[i])));
    }
    return EXIT_OK;
}

int settle_notations(bound_columns *bound, const records *in, const grid *rows) {
    ik_notation given;
    const char **cells = NULL;
    TRY(read_notation_flags(in->flags, &given));
    given.allow_unseen = bound->allow_unseen;
    TRY(resize(&bound->notations, (size_t)bound->count, sizeof *bound->notations));
    TRY(resize(&cells, (size_t)rows->row_count, sizeof(char *)));
    int status = infer_each(bound, rows, given, cells);
    free(cells);
    TRY(status);
    bool proven[IK_DECIMAL_UNKNOWN + 1] = {false};
    for (int64_t i = 0; i < bound->count; i++)
        proven[bound->notations[i].decimal_mark] = true;
    for (int64_t i = 0; i < bound->count; i++) {
        int32_t *mark = &bound->notations[i].decimal_mark;
        if (*mark != IK_DECIMAL_UNKNOWN || bound->sources[i] < 0 ||
            (proven[IK_DECIMAL_POINT] && proven[IK_DECIMAL_COMMA]))
            continue;
        *mark = proven[IK_DECIMAL_POINT]   ? IK_DECIMAL_POINT
                : proven[IK_DECIMAL_COMMA] ? IK_DECIMAL_COMMA
                                           : (int32_t)assume_mark(in, rows, bound->sources[i]);
    }
    return EXIT_OK;
}

/* ---- Rows ---- */

/* The flag that would settle the error just reported, if one would. */
static const char *cure(const bound_columns *bound, const records *in, const ik_schema *schema,
                        int64_t index, int64_t row_number) {
    ik_column column = {.size = sizeof column};
    ik_schema_column(schema, index, &column);
    if (strstr(ik_last_error(), "' is ambiguous: "))
        return column.kind == IK_CELL_DATE ? "; give --dates day-first, month-first or year-first"
                                           : "; give --decimal point or --decimal comma";
    if (!in->layout.header_line && row_number == 1)
        return "; if this row names the columns, give --header yes";
    return schema == bound->inferred
               ? "; correct it, or name the column in --ignore or --categorical"
               : "";
}

int encode_row(const bound_columns *bound, int64_t first, const ik_schema *schema,
               const records *in, const grid *rows, int64_t row, double *values) {
    for (int64_t i = 0, count = ik_schema_columns(schema); i < count; i++) {
        int64_t source = bound->sources[first + i];
        if (source >= 0 && ik_schema_encode_cell(schema, i, &bound->notations[first + i],
                                                 grid_cell(rows, row, source), values) != IK_OK)
            return records_refuse(
                in, rows, row, source, "%s%s", ik_last_error(),
                cure(bound, in, schema, i, in->row - (rows->row_count - 1 - row)));
    }
    return EXIT_OK;
}

int check_variance(const bound_columns *bound, int64_t index, const records *in, const grid *rows,
                   int64_t row, double variance) {
    if (variance < 0)
        return records_refuse(in, rows, row, bound->sources[index],
                              "a variance cannot be negative");
    return EXIT_OK;
}

bool has_missing(const double *values, int64_t count) {
    for (int64_t k = 0; k < count; k++)
        if (isnan(values[k]))
            return true;
    return false;
}

void bound_columns_free(bound_columns *bound) {
    free(bound->sources);
    free(bound->notations);
    *bound = (bound_columns){0};
}
