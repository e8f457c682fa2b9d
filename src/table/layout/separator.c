/* A comma, semicolon, tab or bar that gives a header and rows of one width is the separator.
 * Aligned spaces, and a single column, are the last resort. A table may also have a title or a
 * legend, if it cannot be mistaken for one column whose cells hold the separator. */
#include "table/layout/survey.h"

/* How well one separator explains the sample. */
typedef struct trial {
    char separator; /* 0 if it parts nothing */
    int64_t columns, typed_columns;
    int64_t named_columns;                 /* typed ones with a word in the header */
    int64_t fitting, above, inside, below; /* rows of that width, and where the others stand */
    int64_t others; /* comments of another width, and a record that cannot be cut */
    double typed;   /* the share of values that are numbers, dates or times */
    double quoted;  /* the share with a quote left in them */
    bool headed, has_expected, parts_first_line;
    bool after_gap; /* an empty line or a rule stands between its rows and those above */
} trial;

static bool is_plain(const trial *t) {
    return t->above + t->inside + t->below == 0;
}

static double share_fitting(const trial *t) {
    return (double)t->fitting / (double)(t->fitting + t->above + t->inside + t->below + t->others);
}

static double merit(const trial *t) {
    return (share_fitting(t) == 1) + share_fitting(t) + (t->typed - t->quoted) / 2 +
           0.1 * t->headed;
}

static bool is_better(const trial *next, const trial *best) {
    if (!next->separator || !best->separator)
        return next->separator;
    bool both_plain = share_fitting(next) == 1 && share_fitting(best) == 1 && best->headed;
    if (both_plain && next->separator == '|')
        return false;
    if (both_plain && next->headed && !ik_is_spacing(next->separator) &&
        next->typed_columns != best->typed_columns)
        return next->typed_columns > best->typed_columns;
    return merit(next) > merit(best);
}

static void count_rows(const ik_survey *s, const ik_header_rows *header, trial *t) {
    int64_t values = 0, typical = 0, quoted = 0;
    bool first = true;
    for (int64_t row = 0; row < s->rows.row_count; row++) {
        bool commented = ik_is_commented(&s->rows, row);
        t->parts_first_line |= first && !commented && s->rows.rows[row].filled > 1;
        first = first && commented;
        if (!ik_survey_fits(s, row) && row != header->names) {
            *(t->fitting ? &t->below : &t->above) += !commented && s->rows.rows[row].filled;
            t->others += commented;
            continue;
        }
        if (!t->fitting++)
            t->after_gap = s->gap && s->gap <= row;
        t->inside += t->below;
        t->below = 0;
        for (int64_t column = 0; row >= header->data && column < s->rows.rows[row].filled;
             column++) {
            ik_fit fit = ik_survey_fit(s, row, column);
            values += fit != IK_FIT_NONE;
            typical += fit == IK_FIT_TYPICAL;
            quoted += strchr(ik_survey_cell(s, row, column), '"') != NULL;
        }
    }
    t->typed = values ? (double)typical / (double)values : 0;
    t->quoted = values ? (double)quoted / (double)values : 0;
}

static ik_status judge(ik_survey *s, trial *t) {
    ik_header_rows header;
    /* With one column, a separator must at least end the rows. */
    bool ends_rows = s->rows.row_count && s->rows.rows[s->rows.row_count / 2].count > 1 &&
                     !ik_is_spacing(s->separator);
    if (s->columns < 2 && !ends_rows && !(s->columns && s->separator == IK_NO_SEPARATOR))
        return IK_OK;
    if (s->columns > IK_MOST_COLUMNS) { /* which is refused if this is the separator */
        *t = (trial){s->separator, s->columns, .fitting = s->rows.row_count, .headed = true};
        return IK_OK;
    }
    IK_TRY(ik_survey_cells(s));
    IK_TRY(ik_find_header(s, &header));
    *t = (trial){s->separator, s->columns, s->typed, .others = s->flawed,
                 .headed = header.names >= 0};
    t->has_expected = t->headed && ik_survey_has_expected(s, header.names);
    if (t->headed && ik_survey_fits(s, header.names))
        t->named_columns = ik_survey_count(s, header.names).of[IK_FIT_WORD];
    count_rows(s, &header, t);
    t->separator = t->fitting ? t->separator : '\0';
    return IK_OK;
}

/* Text with no commas is already a plain CSV file of one column, such as "score" above "5|2". Where
 * another separator leaves lines over, more than their width must show that it makes a table. */
static bool shows_table(const trial *t, const trial *one) {
    if (t->separator == ',' || share_fitting(t) == 1 || !one->separator ||
        (t->has_expected && !one->has_expected))
        return true;
    if (!t->above)
        return t->fitting > 1 && (t->typed_columns || !t->inside);
    /* One word above a number happens by chance between spaces: "New York" above "Area 51". */
    return (t->after_gap && !one->has_expected) ||
           t->named_columns >= (t->separator == IK_ANY_SPACES ? 2 : 1);
}

/* A tie goes to the first of the candidates. `one` is the trial of a single column. */
static ik_status best_of(ik_sample start, const char *candidates, const trial *one, trial *best) {
    *best = (trial){0};
    for (; *candidates; candidates++) {
        ik_survey s = {0};
        trial next = {0};
        ik_status status = ik_survey_cut(&s, start, *candidates);
        if (status == IK_OK)
            status = judge(&s, &next);
        ik_survey_free(&s);
        IK_TRY(status);
        if (shows_table(&next, one) && is_better(&next, best))
            *best = next;
    }
    return IK_OK;
}

/* Spaces also stand inside names and sentences, so their columns must look like a table's. */
static bool beats_one_column(const trial *spaces, const trial *one) {
    if (!spaces->separator || spaces->has_expected != one->has_expected)
        return spaces->separator && spaces->has_expected;
    if (!spaces->typed_columns)
        return spaces->separator == IK_WIDE_SPACES && is_plain(spaces);
    if (one->typed > spaces->typed ||
        (one->typed == spaces->typed && one->headed && !spaces->headed))
        return false;
    return spaces->typed_columns > 1 ||
           (!spaces->inside && !spaces->below && (spaces->headed || !spaces->above));
}

static bool beats_delimiter(const trial *resort, const trial *delimited) {
    if (!delimited->separator || resort->has_expected != delimited->has_expected)
        return !delimited->separator || resort->has_expected;
    bool table =
        delimited->fitting > 1 && delimited->below <= delimited->fitting &&
        (delimited->typed > 0 || (!delimited->above && delimited->fitting > delimited->below));
    if (delimited->headed && (is_plain(delimited) || (table && !delimited->inside)))
        return false;
    if (resort->separator == IK_NO_SEPARATOR && delimited->parts_first_line)
        return false;
    if (resort->fitting >= 2 * delimited->fitting)
        return resort->typed > 0 || delimited->typed == 0 || delimited->inside > delimited->fitting;
    /* Commas that stand in numbers, as in 1,5, part nothing. */
    bool all_typed = resort->typed == 1 && (delimited->typed < 1 || !is_plain(delimited));
    return resort->fitting >= delimited->fitting &&
           (resort->headed ? all_typed || resort->typed > delimited->typed
                           : resort->typed == 1 && delimited->typed < 1);
}

ik_status ik_find_separator(ik_sample start, char *separator) {
    /* The rarer a character is inside cells, the more it means to find it in every row. */
    static const char delimiters[] = "\t;,|", spacings[] = {IK_ANY_SPACES, IK_WIDE_SPACES, 0},
                      none[] = {IK_NO_SEPARATOR, 0};
    trial delimited, spaces, one;
    /* The user's word on the header would let any separator find one. */
    ik_table_options unbiased = *start.options;
    unbiased.header = IK_HEADER_FIND;
    start.options = &unbiased;
    IK_TRY(best_of(start, none, &(trial){0}, &one));
    IK_TRY(best_of(start, delimiters, &one, &delimited));
    IK_TRY(best_of(start, spacings, &one, &spaces));
    const trial *resort = beats_one_column(&spaces, &one) ? &spaces : &one;
    *separator = resort->separator && beats_delimiter(resort, &delimited) ? resort->separator
                 : delimited.separator                                    ? delimited.separator
                                                                          : ',';
    return IK_OK;
}
