/* What one line or cell looks like. */
#include "table/cells/cells.h"
#include "table/layout/layout.h"

bool ik_is_rule(const ik_grid *rows, int64_t row) {
    const ik_row *at = &rows->rows[row];
    const char *first = ik_grid_cell(rows, row, 0);
    if (!strchr("-=+:| `\x1a", *first))
        return false;
    if (strncmp(first, "```", 3) == 0 || strcmp(first, "\x1a") == 0)
        return at->count == 1;
    bool ruled = false;
    for (int64_t column = 0; column < at->filled; column++) {
        const char *cell = ik_grid_cell(rows, row, column);
        if (cell[strspn(cell, "-=+:| ")])
            return false;
        ruled = ruled || strstr(cell, "---") || strstr(cell, "===");
    }
    return ruled;
}

bool ik_is_commented(const ik_grid *rows, int64_t row) {
    const char *cell = ik_grid_cell(rows, row, 0);
    while (*cell == ' ')
        cell++;
    return *cell == '#' && !ik_is_missing(ik_trim(cell));
}

bool ik_is_remark(const ik_grid *rows, int64_t row) {
    return ik_is_commented(rows, row) && strchr(" #\t", strchr(ik_grid_cell(rows, row, 0), '#')[1]);
}

bool ik_is_caption(const char *cell) {
    ik_span text = ik_trim(cell);
    const char *colon = strchr(text.start, ':');
    return (colon && colon > text.start && !ik_is_digit(colon[-1]) && strchr(" \t", colon[1])) ||
           ik_take(&text, "*") || ik_take(&text, "\u00a9") || ik_take(&text, "\u2020");
}

ik_fit ik_fit_of(const char *cell, ik_column_shape shape, const char *missing) {
    bool sodium = strcmp(cell, "Na") == 0; /* which names columns */
    ik_cell_kind kind = sodium ? IK_CELL_CATEGORY : ik_cell_classify_with(cell, missing);
    if (kind == IK_CELL_MISSING || shape.kind == IK_CELL_CATEGORY)
        return kind == IK_CELL_MISSING ? IK_FIT_NONE : IK_FIT_TEXT;
    ik_number number;
    bool stray_unit = kind == IK_CELL_NUMBER && !shape.has_units &&
                      ik_read_any_number(ik_trim(cell), IK_DECIMAL_POINT, &number) &&
                      ik_has_unit(&number);
    if (kind == shape.kind && !stray_unit)
        return IK_FIT_TYPICAL;
    bool lettered =
        kind != IK_CELL_CATEGORY && !stray_unit; /* a date may name a column of numbers */
    for (const char *c = cell; *c; c++)
        lettered |= ik_is_letter(*c) || (*c & 0x80);
    return lettered || !strpbrk(cell, "0123456789.") ? IK_FIT_WORD : IK_FIT_SPOILT;
}
