/* Whether a row could name or label the columns. */
#include "table/layout/survey.h"

#include "table/cells/cells.h"

#include <stdio.h>

bool ik_survey_is_full(const ik_survey *s, int64_t row) {
    int64_t filled = 0, needed = 0;
    for (int64_t column = 0; column < s->columns; column++) {
        bool blank = ik_is_blank(ik_survey_cell(s, row, column));
        filled += !blank;
        needed += !blank || (column && s->shapes[column].has_values);
    }
    return 2 * filled > needed;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int64_t ik_survey_count_names(const ik_survey *s, int64_t row, const char **scratch) {
    int64_t count = 0, different = 0;
    for (int64_t column = 0; column < s->rows.rows[row].filled; column++)
        if ((!column || !ik_is_blank(ik_survey_cell(s, row, column))) &&
            ik_survey_fit(s, row, column) != IK_FIT_TYPICAL)
            scratch[count++] = ik_survey_cell(s, row, column);
    qsort(scratch, (size_t)count, sizeof *scratch, by_text);
    for (int64_t i = 0; i < count; i++)
        different += !i || strcmp(scratch[i - 1], scratch[i]) != 0;
    return different;
}

static bool is_unit(const char *cell) {
    static const char known[] = " - 1 $ \u20ac \u00a3 usd eur gbp mm cm m km in ft m2 m3 l ml g kg"
                                " mg t lb s ms sec min h hr d utc k c f deg degc degf pa hpa kpa"
                                " mpa bar mbar psi v mv a ma w kw mw kwh mwh hz n kn j ppm ppb rpm"
                                " db mph unit percent degree celsius metre meter tonne second hour"
                                " day year volt ";
    static const char *const signs[] = {"%", "^", "\u00b0", "\u00b5", "\u03bc", "\u00b2", "\u00b3"};
    ik_span text = ik_trim(cell);
    bool unit = *text.start == '[' || *text.start == '(' ||
                (strchr(cell, '/') && ik_span_length(text) <= 8);
    /* By its first word, as in "Deg C", and without a plural's ending. */
    char word[16];
    int length = (int)strcspn(text.start, " ");
    length -= length > 3 && text.start[length - 1] == 's';
    snprintf(word, sizeof word, " %.*s ", length < 12 ? length : 12, text.start);
    unit = unit || (ik_span_length(text) <= 12 && strcasestr(known, word));
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        unit = unit || strstr(cell, signs[i]);
    return unit;
}

bool ik_survey_holds_units(const ik_survey *s, int64_t row) {
    int64_t units = 0, filled = 0;
    for (int64_t column = 0; column < s->rows.rows[row].filled; column++) {
        const char *cell = ik_survey_cell(s, row, column);
        if (ik_survey_fit(s, row, column) == IK_FIT_TYPICAL && !ik_is_word(ik_trim(cell), "1"))
            return false;
        filled += !ik_is_blank(cell);
        units += !ik_is_blank(cell) && is_unit(cell);
    }
    ik_fit_counts counts = ik_survey_count(s, row);
    return 2 * units > filled && counts.of[IK_FIT_WORD] > counts.of[IK_FIT_TYPICAL];
}

bool ik_survey_holds_labels(const ik_survey *s, int64_t row) {
    int64_t words = 0;
    for (int64_t column = 0; column < s->rows.rows[row].filled; column++) {
        ik_fit fit = ik_survey_fit(s, row, column);
        if (fit != IK_FIT_WORD && fit != IK_FIT_TEXT)
            continue;
        words += fit == IK_FIT_WORD && s->last_word[column] <= row;
        for (int64_t later = row + 1; later < s->rows.row_count && later < row + IK_ROWS_TO_COMPARE;
             later++)
            if (strcmp(ik_survey_cell(s, row, column), ik_survey_cell(s, later, column)) == 0 &&
                (fit == IK_FIT_TEXT || later > row + 1))
                return false;
    }
    return 2 * words > ik_survey_count(s, row).of[IK_FIT_WORD];
}
