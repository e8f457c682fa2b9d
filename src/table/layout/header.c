/* The first row of the table's width is the header, unless the columns of numbers and dates show
 * otherwise: it is data if it has those too, and a title if a fuller row of names follows. */
#include "table/layout/survey.h"

#include "table/cells/cells.h"

enum { MOST_HEADER_ROWS = 8, MOST_TOTALS = 3, FEWEST_ROWS_UNDER_LABELS = 3 };

static bool is_data(ik_fit_counts counts) {
    return counts.of[IK_FIT_TYPICAL] && !counts.of[IK_FIT_WORD];
}

static bool follows_directly(const ik_survey *s, int64_t row) {
    return row > 0 && s->rows.rows[row - 1].filled &&
           s->rows.rows[row].line == s->rows.rows[row - 1].line + 1;
}

/* ---- Numbers as names ---- */

typedef struct series {
    int64_t count;
    double first, last;
    bool monotonic, even;
} series;

static series numbers_of(const ik_survey *s, int64_t row) {
    series found = {.monotonic = true, .even = true};
    double step = 0;
    for (int64_t column = 0; column < s->rows.rows[row].filled; column++) {
        ik_number number;
        if (ik_survey_fit(s, row, column) != IK_FIT_TYPICAL)
            continue;
        if (!ik_read_any_number(ik_trim(ik_survey_cell(s, row, column)), IK_DECIMAL_POINT, &number))
            return (series){0};
        double value = ik_number_value(&number), next = value - found.last;
        found.even = found.even && !number.has_mark && (found.count < 2 || next == step);
        found.monotonic =
            found.monotonic && (!found.count || next != 0) && (found.count < 2 || next * step > 0);
        found.first = found.count++ ? found.first : value;
        found.last = value;
        step = next;
    }
    return found;
}

static bool are_years(series numbers) {
    return numbers.count && numbers.first >= 1800 && numbers.last >= 1800 && numbers.last <= 2200;
}

/* Years in even steps, or 0, 1, 2 and so on. */
static bool counts_up(series numbers) {
    bool by_one = numbers.last - numbers.first == (double)numbers.count - 1;
    return numbers.even && numbers.last > numbers.first &&
           (numbers.count >= 3 ? are_years(numbers) || (by_one && numbers.first == 0)
                               : are_years(numbers) && by_one);
}

static void doubt_row(ik_header_rows *found, int64_t row) {
    found->doubt = IK_HEADER_NAMES_OR_DATA;
    found->doubtful = row;
}

/* ---- The row of names ---- */

static bool could_be_names(const ik_survey *s, int64_t row) {
    ik_fit_counts counts = ik_survey_count(s, row);
    if (ik_is_remark(&s->rows, row) && counts.of[IK_FIT_TYPICAL])
        return counts.of[IK_FIT_WORD] > counts.of[IK_FIT_TYPICAL];
    return !is_data(counts) &&
           (counts.of[IK_FIT_WORD] || counts.of[IK_FIT_TEXT] || counts.of[IK_FIT_SPOILT]);
}

/* Whether a later row names the columns better than `names` does. */
static bool replaces(const ik_survey *s, int64_t row, int64_t names, const char **scratch) {
    ik_fit_counts counts = ik_survey_count(s, row);
    if (counts.of[IK_FIT_TYPICAL] || counts.of[IK_FIT_SPOILT] || !ik_survey_is_full(s, row) ||
        !ik_survey_holds_labels(s, row) ||
        (follows_directly(s, row) && ik_survey_holds_units(s, row)))
        return false;
    int64_t more =
        ik_survey_count_names(s, row, scratch) - ik_survey_count_names(s, names, scratch);
    /* After a gap, or after a pair such as "Latitude,51.5", another table starts. */
    bool after_pair = row > names + 1 && ik_survey_fits(s, row - 1) &&
                      ik_survey_count(s, row - 1).of[IK_FIT_TYPICAL] &&
                      !ik_survey_holds_units(s, row - 1);
    bool commented = ik_is_commented(&s->rows, row)
                         ? ik_is_remark(&s->rows, names) && ik_is_remark(&s->rows, row)
                         : ik_is_commented(&s->rows, names);
    bool apart =
        (commented || after_pair || !follows_directly(s, row)) && !ik_survey_holds_units(s, row);
    return more > 0 ||
           (more == 0 && apart && (counts.of[IK_FIT_WORD] > 1 || !counts.of[IK_FIT_TEXT]));
}

/* A row of numbers that count up is a header if an index or a word stands before them. */
static void judge_numbers(const ik_survey *s, int64_t row, ik_header_rows *found) {
    bool led = ik_survey_fit(s, row, 0) != IK_FIT_TYPICAL;
    series numbers = numbers_of(s, row),
           next = ik_survey_fits(s, row + 1) ? numbers_of(s, row + 1) : numbers;
    bool wavelengths =
        numbers.even && numbers.count >= 3 && numbers.first >= 100 && numbers.last > numbers.first;
    if (led && (counts_up(numbers) ? !are_years(next) : wavelengths && !next.even))
        found->names = row;
    else if (counts_up(numbers))
        doubt_row(found, row);
}

/* Totals may stand above the header. -1 if no row of names follows the first few of data. */
static int64_t names_under_totals(const ik_survey *s, int64_t first) {
    for (int64_t row = first + 1; row <= first + MOST_TOTALS && 2 * row < first + s->rows.row_count;
         row++) {
        ik_fit_counts counts =
            ik_survey_fits(s, row) ? ik_survey_count(s, row) : (ik_fit_counts){{0}};
        if (counts.of[IK_FIT_WORD] >= (s->typed > 1 ? 2 : 1) && !counts.of[IK_FIT_TYPICAL] &&
            ik_survey_is_full(s, row) && ik_survey_holds_labels(s, row) &&
            (s->typed > 1 || ik_cell_says_total(ik_survey_cell(s, first, 0))))
            return row;
    }
    return -1;
}

static void find_names(const ik_survey *s, ik_header_rows *found, const char **scratch) {
    int64_t first = -1, looked = 0;
    bool passed_data = false; /* such as a title's "Rows,20,,," */
    for (int64_t row = 0; row < s->rows.row_count && looked < IK_ROWS_TO_COMPARE; row++) {
        if (!ik_survey_fits(s, row) || !s->rows.rows[row].filled)
            continue;
        ik_fit_counts counts = ik_survey_count(s, row);
        bool full = ik_survey_is_full(s, row), remark = ik_is_remark(&s->rows, row);
        if (first < 0 && (!remark || is_data(counts)))
            first = row;
        looked += !remark && (full || found->names >= 0);
        bool settled = found->names >= 0 && ik_survey_has_expected(s, found->names) &&
                       !ik_is_remark(&s->rows, found->names);
        if (settled)
            break;
        bool expected = full && ik_survey_has_expected(s, row) && (found->names < 0 || s->typed);
        if (!expected && is_data(counts) && (full || found->names >= 0)) {
            if (found->names < 0)
                judge_numbers(s, row, found);
            if (found->names < 0 && !found->doubt)
                found->names = names_under_totals(s, row);
            break;
        }
        if (expected ||
            (found->names >= 0 ? replaces(s, row, found->names, scratch)
                               : full && could_be_names(s, row) &&
                                     (!passed_data || (!counts.of[IK_FIT_TYPICAL] &&
                                                       ik_survey_holds_labels(s, row)))))
            found->names = row;
        passed_data |= is_data(counts);
    }
    /* A header with few names is still the first row. */
    if (found->names < 0 && first >= 0 && !found->doubt && could_be_names(s, first))
        found->names = first;
    found->data = found->names >= 0 ? found->names + 1 : first < 0 ? 0 : first;
}

/* ---- A header of another width ---- */

/* R and pandas may leave out the field over the rows' names. Decimal commas that are not quoted
 * would also add a field, so between commas those names must count the rows. */
static bool has_row_names(const ik_survey *s, int64_t above) {
    long long last = -1;
    if (!ik_row_fits(&s->rows.rows[above], s->columns - 1) || s->columns < 3 ||
        above + 2 >= s->rows.row_count)
        return false;
    for (int64_t row = above + 1; row < s->rows.row_count; row++) {
        char *end = NULL;
        const char *cell = ik_survey_cell(s, row, 0);
        long long value = strtoll(cell, &end, 10);
        bool counted = last < 0 ? value <= 1 : value > 0 && value - 1 == last;
        bool rising = end != cell && ik_is_blank(end) && value > last;
        if (s->separator == ',' ? !rising || !counted : !rising && !s->rows.rows[row].quoted)
            return false;
        last = value;
    }
    return true;
}

/* With no row of names of the right width, the line above the data may still be meant as one. */
static void look_above(const ik_survey *s, ik_header_rows *found) {
    int64_t above = found->data - 1;
    while (above >= 0 && !s->rows.rows[above].filled)
        above--;
    if (above < 0 || ik_survey_fits(s, above))
        return;
    const ik_row *row = &s->rows.rows[above];
    if (ik_is_commented(&s->rows, above)) {
        found->shift = ik_is_spacing(s->separator) && row->filled == s->columns + 1 &&
                       strcmp(ik_survey_cell(s, above, 0), "#") == 0;
    } else if (has_row_names(s, above)) {
        found->shift = -1;
    } else if (row->filled > 1) {
        found->doubt = IK_HEADER_WRONG_WIDTH;
        found->doubtful = above;
    }
    found->names = found->shift ? above : -1;
}

/* ---- More rows of the header ---- */

static bool names_the_index(const ik_survey *s, int64_t row) {
    return ik_survey_fits(s, row) && s->columns > 1 && s->rows.rows[row].filled == 1 &&
           (ik_survey_fit(s, row, 0) == IK_FIT_WORD || ik_survey_fit(s, row, 0) == IK_FIT_TEXT);
}

/* Such as a data logger's "Avg" and "Smp". A cell that could be data makes the row data. */
static bool continues_header(const ik_survey *s, int64_t row, bool after_another) {
    ik_fit_counts counts = ik_survey_count(s, row);
    bool enough = after_another || names_the_index(s, row + 1) ||
                  row + FEWEST_ROWS_UNDER_LABELS < s->rows.row_count;
    return enough && !counts.of[IK_FIT_TYPICAL] && counts.of[IK_FIT_WORD] > !after_another &&
           counts.of[IK_FIT_WORD] > counts.of[IK_FIT_SPOILT] &&
           (!counts.of[IK_FIT_TEXT] || ik_survey_fit(s, row, 0) == IK_FIT_WORD ||
            (after_another && counts.of[IK_FIT_WORD] > counts.of[IK_FIT_TEXT]));
}

static void find_further_rows(const ik_survey *s, ik_header_rows *found) {
    int64_t names = found->names, above = names - 1;
    bool only_units = s->sample.options->header == IK_HEADER_YES;
    if (!only_units && ik_survey_fits(s, above) && follows_directly(s, names) &&
        s->rows.rows[above].filled > 1 && !ik_survey_count(s, above).of[IK_FIT_TYPICAL] &&
        !ik_is_commented(&s->rows, above))
        found->groups = above;
    for (int64_t row = names + 1; ik_survey_fits(s, row) && row < names + MOST_HEADER_ROWS; row++) {
        bool unnamed = ik_is_blank(ik_survey_cell(s, names, 0));
        if (!only_units && names_the_index(s, row) &&
            (ik_survey_fit(s, row, 0) == IK_FIT_WORD ? found->groups >= 0 || unnamed
                                                     : found->groups >= 0 && unnamed)) {
            found->index_name = found->data++;
            break;
        }
        if (!ik_survey_holds_labels(s, row))
            break;
        if (!ik_survey_holds_units(s, row) &&
            (only_units || !continues_header(s, row, row > names + 1)))
            break;
        found->groups = found->groups < 0 ? row : found->groups;
        found->data++;
    }
}

/* The user says that the first line is the header, or that there is none. Comments may come first.
 */
static ik_status obey(ik_survey *s, ik_header_rows *found) {
    bool wanted = s->sample.options->header == IK_HEADER_YES;
    found->doubt = IK_HEADER_CLEAR;
    if (wanted && found->names >= 0 && (found->shift || ik_is_commented(&s->rows, found->names)))
        return IK_OK;
    int64_t first = 0;
    while (first + 1 < s->rows.row_count &&
           ((wanted && !s->rows.rows[first].filled) ||
            (ik_is_commented(&s->rows, first) &&
             !(ik_survey_fits(s, first) &&
               (!ik_is_remark(&s->rows, first) || is_data(ik_survey_count(s, first)))))))
        first++;
    found->names = wanted ? first : -1;
    found->data = first + wanted;
    found->shift = 0;
    if (!wanted || ik_survey_fits(s, first))
        return IK_OK;
    ik_survey cut = {s->sample, s->separator, .rows = s->rows,
                     .columns = s->rows.rows[first].filled};
    s->rows = (ik_grid){0};
    ik_survey_free(s);
    *s = cut;
    s->columns += !s->columns;
    return ik_survey_cells(s);
}

ik_status ik_find_header(ik_survey *s, ik_header_rows *found) {
    const char **scratch;
    *found = (ik_header_rows){-1, -1, -1, .data = 0};
    IK_TRY(IK_ZEROS(scratch, s->columns));
    find_names(s, found, scratch);
    free(scratch);
    /* In aligned text, a remark of as many words fits by chance. The header is the last one. */
    int64_t last = found->names;
    while (last >= 0 && ik_is_spacing(s->separator) && last + 1 < s->rows.row_count &&
           ik_is_remark(&s->rows, last) && ik_is_remark(&s->rows, last + 1))
        last++;
    if (last > found->names && !ik_survey_fits(s, last))
        *found = (ik_header_rows){-1, -1, -1, .data = last + 1};
    if (found->names < 0 && !found->doubt && found->data < s->rows.row_count)
        look_above(s, found);
    if (s->sample.options->header != IK_HEADER_FIND) {
        IK_TRY(obey(s, found));
    } else if (found->names >= 0 && !found->shift && !ik_survey_has_expected(s, found->names)) {
        ik_fit_counts counts = ik_survey_count(s, found->names);
        series numbers = numbers_of(s, found->names);
        found->assumed = counts.of[IK_FIT_TYPICAL] >= counts.of[IK_FIT_WORD];
        if (counts.of[IK_FIT_TYPICAL] > counts.of[IK_FIT_WORD] && !numbers.monotonic)
            doubt_row(found, found->names);
    }
    if (found->names >= 0 && !found->shift)
        find_further_rows(s, found);
    return IK_OK;
}
