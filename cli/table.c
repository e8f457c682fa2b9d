#include "table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NAMES_TO_LIST = 12 };

static const double largest_value = 1e100;

static int refuse_unknown(const records *in, const char *name) {
    char known[NAMES_TO_LIST * 48] = "";
    size_t used = 0;
    for (int64_t i = 0; i < in->columns && i < NAMES_TO_LIST; i++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s'%.40s'", i ? ", " : "",
                                 in->header[i]);
    return BAD_INPUT("%s has no column '%s'; it has %s%s", in->name, name, known,
                     in->columns > NAMES_TO_LIST ? ", ..." : "");
}

int find_column(const records *in, const char *name, int64_t *column) {
    *column = -1;
    for (int64_t i = 0; i < in->columns; i++) {
        if (strcmp(in->header[i], name) != 0)
            continue;
        if (*column >= 0)
            return BAD_INPUT("%s: columns %" PRId64 " and %" PRId64
                             " are both named '%s'; rename one",
                             in->name, *column + 1, i + 1, name);
        *column = i;
    }
    return *column < 0 ? refuse_unknown(in, name) : EXIT_OK;
}

int table_choose(table *numbers, const records *in, const char *name) {
    TRY(resize(&numbers->sources, (size_t)numbers->columns + 1, sizeof(int64_t)));
    return find_column(in, name, &numbers->sources[numbers->columns++]);
}

bool parse_cell(const char *cell, double *value) {
    char *end = NULL;
    *value = strtod(cell, &end); /* the program never leaves the C locale */
    return end != cell && !end[strspn(end, " ")] && isfinite(*value) && !strpbrk(cell, "xX");
}

int table_add_row(table *numbers, const records *in) {
    if (numbers->rows == numbers->capacity) {
        numbers->capacity = numbers->capacity ? 2 * numbers->capacity : 64;
        TRY(resize(&numbers->values, (size_t)numbers->capacity,
                   (size_t)numbers->columns * sizeof(double)));
    }
    double *row = numbers->values + numbers->rows++ * numbers->columns;
    for (int64_t k = 0; k < numbers->columns; k++) {
        int64_t source = numbers->sources[k];
        const char *cell = in->fields[source];
        if (!cell[strspn(cell, " ")])
            return records_refuse(in, source, "the cell is empty");
        if (!parse_cell(cell, &row[k]))
            return records_refuse(in, source, "'%.60s' is not a finite number", cell);
        if (fabs(row[k]) > largest_value)
            return records_refuse(in, source, "%g is beyond the limit of %g", row[k],
                                  largest_value);
    }
    return EXIT_OK;
}

int table_read_all(table *numbers, records *in) {
    for (bool found = false;;) {
        TRY(records_next(in, &found));
        if (!found)
            return numbers->rows ? EXIT_OK : BAD_INPUT("%s has a header but no rows", in->name);
        TRY(table_add_row(numbers, in));
    }
}

ik_tensor table_view(const table *numbers, int64_t first, int64_t count) {
    ik_tensor view = ik_matrix(numbers->values + first, (ik_device){0}, IK_FLOAT64, numbers->rows,
                               numbers->columns);
    view.shape[1] = count;
    return view;
}

void table_free(table *numbers) {
    free(numbers->sources);
    free(numbers->values);
    *numbers = (table){0};
}
