#include "table/layout/survey.h"

#include "table/cells/cells.h"

enum { SAMPLE_ROWS = 1000 };

/* Remarks and lines of one field say least about a table's width. */
static int weight_of(const ik_survey *s, int64_t row) {
    bool wide = s->rows.rows[row].filled > 1 || ik_is_spacing(s->separator);
    return 2 * wide + !ik_is_remark(&s->rows, row);
}

/* By cells, not rows, so that a short table outweighs the notes above it. One line is no table. */
static int64_t usual_width(const ik_survey *s) {
    const ik_grid *rows = &s->rows;
    int heaviest = 0;
    int64_t best = 1, tried = 0, tries = 0;
    double most = 0;
    for (int64_t row = 0; row < rows->row_count; row++)
        heaviest = weight_of(s, row) > heaviest ? weight_of(s, row) : heaviest;
    for (int64_t row = 0; row < rows->row_count && tries < SAMPLE_ROWS; row++) {
        int64_t width = rows->rows[row].filled, fitting = 0;
        if (width == tried || weight_of(s, row) < heaviest)
            continue;
        for (int64_t other = 0; other < rows->row_count; other++)
            fitting += ik_row_fits(&rows->rows[other], width) &&
                       (weight_of(s, other) % 2 || heaviest % 2 == 0);
        double cells = (double)width * ((double)fitting - 0.9);
        best = cells > most ? width : best;
        most = cells > most ? cells : most;
        tried = width;
        tries++;
    }
    return best;
}

ik_status ik_survey_cut(ik_survey *s, ik_sample start, char separator) {
    ik_grid *rows = &s->rows;
    *s = (ik_survey){start, .separator = separator};
    int64_t line = start.first_line, kept = 0;
    for (size_t at = 0;
         at < start.length && kept < SAMPLE_ROWS && rows->row_count < 10 * SAMPLE_ROWS;) {
        ik_record next = ik_scan_record(start.text + at, start.length - at, start.whole, separator);
        s->flawed = next.flaw != IK_SOUND && next.flaw != IK_UNFINISHED;
        if (next.flaw != IK_SOUND || next.length > IK_LONGEST_RECORD)
            break; /* and reading will say what is wrong */
        IK_TRY(ik_grid_add(rows, next, separator, line));
        int64_t last = rows->row_count - 1;
        if (ik_is_empty_line(&rows->rows[last]) || ik_is_rule(rows, last)) {
            ik_grid_drop_last(rows);
            s->gap = s->gap ? s->gap : last;
        } else {
            kept += rows->rows[last].filled && !ik_is_remark(rows, last);
        }
        at += next.length;
        line += next.lines;
    }
    s->columns = rows->row_count ? usual_width(s) : 0;
    return IK_OK;
}

/* ---- Cells ---- */

static ik_column_shape shape_of(const ik_survey *s, int64_t from, int64_t column) {
    ik_column_shape shape = {IK_CELL_CATEGORY, .decimal_mark = IK_DECIMAL_UNKNOWN};
    int64_t counts[IK_CELL_MISSING + 1] = {0}, filled = 0;
    for (int64_t row = from; row < s->rows.row_count; row++) {
        if (!ik_survey_fits(s, row) || column >= s->rows.rows[row].filled)
            continue;
        const char *cell = ik_survey_cell(s, row, column);
        ik_cell_kind kind = ik_cell_classify_with(cell, s->sample.options->missing);
        counts[kind]++;
        filled += kind != IK_CELL_MISSING;
        if (kind != IK_CELL_NUMBER)
            continue;
        ik_number number;
        bool point = ik_read_number(ik_trim(cell), IK_DECIMAL_POINT, &number);
        shape.has_units |= point && ik_has_unit(&number);
        bool comma = ik_read_number(ik_trim(cell), IK_DECIMAL_COMMA, &number);
        shape.has_units |= comma && ik_has_unit(&number);
        if (point != comma)
            shape.decimal_mark = point ? IK_DECIMAL_POINT : IK_DECIMAL_COMMA;
    }
    for (ik_cell_kind kind = IK_CELL_NUMBER; kind < IK_CELL_CATEGORY; kind++)
        if (counts[kind] && 2 * counts[kind] >= filled)
            shape.kind = kind;
    shape.has_values = filled > 0;
    return shape;
}

/* The nth row that fits and has a value, or the count of those if there are fewer. */
static int64_t nth_row(const ik_survey *s, int64_t n) {
    int64_t seen = 0;
    for (int64_t row = 0; row < s->rows.row_count; row++)
        if (ik_survey_fits(s, row) && s->rows.rows[row].filled && seen++ == n)
            return row;
    return n == INT64_MAX ? seen : s->rows.row_count;
}

/* The lower half of the rows is below any header. A legend may fill it, so rows that are mostly
 * empty at the very bottom are left out of the count. */
static void find_shapes(ik_survey *s) {
    int64_t all = s->rows.row_count, end = all;
    while (end > 0 && s->columns > 1 &&
           s->rows.rows[end - 1].filled <= ik_first_filled(&s->rows, end - 1) + 1 &&
           ik_cell_classify(ik_survey_cell(s, end - 1, ik_first_filled(&s->rows, end - 1))) >=
               IK_CELL_CATEGORY)
        end--;
    s->rows.row_count = end > 1 ? end : all;
    int64_t middle = nth_row(s, nth_row(s, INT64_MAX) / 2), second = nth_row(s, 1);
    for (int64_t column = 0; column < s->columns; column++) {
        ik_column_shape *shape = &s->shapes[column];
        *shape = shape_of(s, middle, column);
        if (!shape->has_values && second < middle)
            *shape = shape_of(s, second, column);
        s->typed += shape->kind != IK_CELL_CATEGORY;
    }
    s->rows.row_count = all;
}

ik_fit_counts ik_survey_count(const ik_survey *s, int64_t row) {
    ik_fit_counts counts = {{0}};
    for (int64_t column = 0; column < s->rows.rows[row].filled; column++)
        counts.of[ik_survey_fit(s, row, column)]++;
    return counts;
}

ik_status ik_survey_cells(ik_survey *s) {
    if (s->columns > IK_MOST_COLUMNS)
        return IK_FAIL(IK_ERR_FILE, "%s has %" PRId64 " columns, and the limit is %d",
                       s->sample.name, s->columns, IK_MOST_COLUMNS);
    IK_TRY(IK_ZEROS(s->shapes, s->columns));
    IK_TRY(IK_ZEROS(s->last_word, s->columns));
    IK_TRY(IK_ZEROS(s->fits, s->rows.cell_count));
    find_shapes(s);
    memset(s->last_word, -1, (size_t)s->columns * sizeof *s->last_word);
    for (int64_t row = 0; row < s->rows.row_count; row++) {
        const ik_row *at = &s->rows.rows[row];
        if (!ik_survey_fits(s, row))
            continue;
        for (int64_t column = 0; column < at->filled; column++)
            s->fits[at->first + column] = ik_fit_of(ik_survey_cell(s, row, column),
                                                    s->shapes[column], s->sample.options->missing);
        ik_fit_counts counts = ik_survey_count(s, row);
        for (int64_t column = 0; column < at->filled; column++)
            if (counts.of[IK_FIT_TYPICAL] >= counts.of[IK_FIT_WORD] &&
                ik_survey_fit(s, row, column) == IK_FIT_WORD &&
                !ik_cell_says_total(ik_survey_cell(s, row, column)))
                s->last_word[column] = row;
    }
    return IK_OK;
}

bool ik_survey_has_expected(const ik_survey *s, int64_t row) {
    const char *expected = s->sample.options->expected;
    for (int64_t column = 0; expected && column < s->rows.rows[row].filled && column <= s->columns;
         column++)
        if (ik_compare_folded(ik_trim(ik_survey_cell(s, row, column)), ik_trim(expected),
                              IK_FOLD_NAME) == 0)
            return true;
    return false;
}

void ik_survey_free(ik_survey *s) {
    ik_grid_free(&s->rows);
    free(s->shapes);
    free(s->fits);
    free(s->last_word);
    *s = (ik_survey){0};
}
